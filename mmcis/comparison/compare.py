"""The `compare` command: train the missing runs, then tabulate."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmcis.comparison.report import render_comparison_report
from mmcis.comparison.runs import Run, find_runs
from mmcis.comparison.summary import summarize_runs
from mmcis.comparison.tables import format_csv, format_markdown, format_text
from mmcis.comparison.training import Method, plan_jobs, run_jobs
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import STATE_DIRECTORY, OutputDirectory
from mmcis.visualization.report import REPORT_FILE

FORMATTERS = {
    'comparison.md': format_markdown,
    'comparison.csv': format_csv,
    REPORT_FILE: render_comparison_report,
}


def compare_methods(
    methods: Sequence[Method],
    result_paths: Sequence[Path] = (),
    *,
    seeds: Sequence[int] = (0,),
    work_dir: Path,
    options: Mapping[str, Any] | None = None,
    max_workers: int = 1,
) -> None:
    """Print the tables, and write `comparison.md`, `comparison.csv` and `report.html` in `work_dir`.

    Args:
        methods: each is trained with every seed, in `<work_dir>/<label>/seed_<n>`.
        result_paths: `results.json` files or directories to tabulate without training.
        options: config overrides for all methods.
        max_workers: how many runs train at the same time.
    """
    if (work_dir / 'results.json').exists():
        raise InputError(f'--work-dir={work_dir} holds a run, whose report would be lost. Choose another.')
    output = OutputDirectory(work_dir, option='--work-dir')
    output.adopt(_find_untracked_outputs(work_dir))
    output.check_writable(FORMATTERS)
    jobs = plan_jobs(methods, seeds, work_dir, options or {})
    job_directories = {job.work_dir.resolve() for job in jobs}
    existing_runs = [run for run in find_runs(result_paths) if run.work_dir not in job_directories]
    for run in existing_runs:
        if not run.is_finished:
            print(f'{run.work_dir} is skipped: it has not reached its last step.', file=sys.stderr)
    existing_runs = [run for run in existing_runs if run.is_finished]
    summarize_runs(existing_runs)  # Rejects duplicates before any training.
    failed_jobs = run_jobs(jobs, max_workers)
    # A failed run may hold the results of an earlier config.
    runs = [Run.read(job.work_dir / 'results.json') for job in jobs if job not in failed_jobs] + existing_runs
    if runs:
        sections = summarize_runs(runs)
        print(format_text(sections))
        with output:
            for name, formatter in FORMATTERS.items():
                output.write_text(name, formatter(sections))
        print(f'Wrote {", ".join(FORMATTERS)} in {work_dir}', file=sys.stderr)
    if failed_jobs:
        raise InputError(
            'These runs failed, for the reasons above, and are in no table: '
            f'{", ".join(map(str, failed_jobs))}. Run the command again to resume them, or delete their '
            f'directories in {work_dir} to restart them.'
        )
    if not runs:
        raise InputError('There is no finished run to compare.')


def _find_untracked_outputs(work_dir: Path) -> list[str]:
    """List the unedited files of a comparison that an mmcis without manifests wrote."""
    report_path = work_dir / REPORT_FILE
    if (work_dir / STATE_DIRECTORY).exists() or not report_path.is_file():
        return []
    if '<title>Comparison of methods · mmcis</title>'.encode() not in report_path.read_bytes():
        return []
    # mmcis wrote the report last, so a table that is newer has been edited.
    return [
        name
        for name in FORMATTERS
        if (path := work_dir / name).is_file()
        and 0 <= report_path.stat().st_mtime - path.stat().st_mtime < 60
    ]
