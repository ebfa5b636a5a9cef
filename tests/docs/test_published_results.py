"""The docs' accuracy tables match the runs in `benchmarks/results`."""

import re
from pathlib import Path

import pytest

from mmcis.comparison.runs import find_runs
from mmcis.comparison.summary import summarize_runs
from mmcis.comparison.tables import HEADER, format_cells

ROOT = Path(__file__).parents[2]
RUNS = find_runs([ROOT / 'benchmarks/results'])
DOCS = '\n'.join(path.read_text('utf-8') for path in sorted(ROOT.glob('docs/*.md')))
ACCURACY_PAGE = (ROOT / 'docs/accuracy.md').read_text('utf-8')


def is_ablation(run):
    return run.label != run.results['name']


def format_table_rows(runs, end_column):
    """Return each method's Markdown cells from `seeds` up to `end_column`."""
    return [
        (row.label, f'| {" | ".join(format_cells(section, row)[1 : HEADER.index(end_column)])} |')
        for section in summarize_runs(runs)
        for row in section.rows
    ]


METHOD_ROWS = format_table_rows([run for run in RUNS if not is_ablation(run)], 'train (min)')


def test_every_run_is_finished_and_records_its_commit():
    assert RUNS
    for run in RUNS:
        assert run.is_finished and re.fullmatch('[0-9a-f]{40}', run.results['commit']), run.work_dir


@pytest.mark.parametrize(('label', 'cells'), METHOD_ROWS, ids=[label for label, _ in METHOD_ROWS])
def test_accuracy_page_has_the_row_of_each_method(label, cells):
    assert cells in ACCURACY_PAGE


def test_accuracy_page_has_no_method_row_without_a_run():
    num_cells = HEADER.index('train (min)') - 1
    rows = re.findall(rf'^\|[^|\n]*((?:\|[^|\n]*){{{num_cells}}}\|)$', ACCURACY_PAGE, re.MULTILINE)
    assert {row for row in rows if re.match(r'\| \d', row)} == {cells for _, cells in METHOD_ROWS}


def test_docs_have_the_row_of_each_multi_teacher_ablation():
    runs = [run for run in RUNS if is_ablation(run) and run.label.startswith('multi_teacher')]
    assert runs
    assert [label for label, cells in format_table_rows(runs, '% of joint') if cells not in DOCS] == []
