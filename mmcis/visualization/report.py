"""A run's `report.html`, and the parts that a comparison's report shares with it."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from mmcis import __version__
from mmcis.evaluation.class_metrics import compute_mean
from mmcis.evaluation.results import Record, compute_forgetting, get_subject_classes, sort_by_f1
from mmcis.evaluation.tables import (
    INTERVAL_LABEL,
    NOT_EVALUATED,
    build_step_table,
    format_ap,
    format_group_aps,
    format_percent,
    is_evaluated,
)
from mmcis.evaluation.thresholds import DEFAULT_SCORE_THR, MIN_RELIABLE_INSTANCES
from mmcis.structures.scenario import GROUPS
from mmcis.utils.palette import get_class_color, get_line_color, get_text_color
from mmcis.visualization.charts import Series, build_line_chart
from mmcis.visualization.error_context import (
    DETECTION_COLOR,
    LABEL_COLOR,
    MAX_ADVICE_CLASSES,
    ErrorGallery,
    build_error_context,
    build_extension_context,
)
from mmcis.visualization.samples import SCORE_THR, read_samples

REPORT_FILE = 'report.html'


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader('mmcis.visualization'),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=format_percent, css=lambda color: '#' + bytes(color).hex(), text_color=get_text_color
    )
    environment.globals |= {
        'default_score_thr': DEFAULT_SCORE_THR,
        'detection_color': DETECTION_COLOR,
        'format_ap': format_ap,
        'get_class_color': get_class_color,
        'interval_label': INTERVAL_LABEL,
        'label_color': LABEL_COLOR,
        'max_advice_classes': MAX_ADVICE_CLASSES,
        'min_reliable_instances': MIN_RELIABLE_INSTANCES,
        'not_evaluated': NOT_EVALUATED,
        'score_thr': SCORE_THR,
        'version': __version__,
    }
    return environment


def render_page(template: str, **context: Any) -> str:
    return _get_environment().get_template(template).render(context)


def build_class_history(records: Sequence[Record]) -> dict[str, Any]:
    """Return each class's AP at each step, and its forgetting, for the `class_history` macro."""
    return {
        'records': records,
        'class_to_step': {name: record['step'] for record in records for name in get_subject_classes(record)},
        'forgetting': compute_forgetting(records[-1]['per_class'], records[:-1]),
    }


def build_legend(sample_sets: Iterable[dict[str, Any]]) -> list[tuple[int, str]]:
    """Return the label and name of each class that the samples show."""
    tags = [tag for samples in sample_sets for sample in samples.values() for tag in sample['tags']]
    return sorted({(tag['label'], tag['name']) for tag in tags})


def render_run_report(
    work_dir: Path,
    results: dict[str, Any],
    *,
    gallery: ErrorGallery | None = None,
    source_step: int | None = None,
    train_counts: Mapping[str, int] | None = None,
) -> str:
    """Render a run's report from its results and the samples in `work_dir`.

    Args:
        source_step: the step of the checkpoint that the run extends.
        train_counts: the number of training instances of the classes that the run learned.
    """
    records = results['steps']
    last_record = records[-1]
    extension = None
    if source_step is not None and last_record['step'] > source_step and 'outcomes' in last_record:
        extension = build_extension_context(records, source_step, train_counts)
    sample_steps = {f'step {record["step"]}': record['step'] for record in records}
    if extension:
        sample_steps = {'before': source_step, 'after': last_record['step']}
    columns = {
        title: samples
        for title, step in {'annotations': None, **sample_steps}.items()
        if (samples := read_samples(work_dir, step))
    }
    context = {
        'results': results,
        'table': build_step_table(records),
        'gallery': gallery or ErrorGallery(),
        'columns': columns,
        'legend': build_legend(columns.values()),
    }
    if extension:
        return render_page('extension.html', **context, **extension)
    errors = None
    if outcomes := last_record.get('outcomes'):
        errors = build_error_context(last_record, sort_by_f1(last_record, outcomes), train_counts)
    return render_page(
        'run.html',
        **context,
        last_record=last_record,
        is_evaluated=is_evaluated(records),
        headline=dict(zip(GROUPS, format_group_aps(last_record, last_record['step']), strict=True)),
        charts=_build_charts(records),
        history=build_class_history(records),
        errors=errors,
    )


def _build_charts(records: Sequence[Record]) -> list[dict[str, Any]]:
    steps = [record['step'] for record in records]
    group_series = [
        Series(group, get_line_color(index), [record['segm_mAP'][group] for record in records])
        for index, group in enumerate(GROUPS)
    ]
    step_series = [
        Series(
            f'step {step}',
            get_line_color(step),
            [
                compute_mean(map(record['per_class'].get, get_subject_classes(step_record)))
                for record in records
            ],
        )
        for step, step_record in zip(steps, records, strict=True)
    ]
    return [
        build_line_chart('Mask AP of each group', steps, group_series),
        build_line_chart("Mask AP of each step's classes", steps, step_series),
    ]
