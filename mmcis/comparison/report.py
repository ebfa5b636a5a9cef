"""A comparison's `report.html`."""

from collections.abc import Sequence
from typing import Any

from mmcis.comparison.summary import Row, Section
from mmcis.comparison.tables import HEADER, format_cells, format_notes
from mmcis.evaluation.results import Record
from mmcis.evaluation.tables import Cell
from mmcis.utils.palette import get_line_color
from mmcis.visualization.charts import Series, build_line_chart
from mmcis.visualization.report import build_class_history, build_legend, render_page
from mmcis.visualization.samples import read_samples


def render_comparison_report(sections: Sequence[Section]) -> str:
    return render_page('comparison.html', header=HEADER, sections=list(map(_build_context, sections)))


def _build_context(section: Section) -> dict[str, Any]:
    steps = [record['step'] for record in section.records]
    classes = section.groups['all']
    method_rows = [row for row in section.rows if not row.variant]
    incremental_rows = [row for row in method_rows if not row.is_joint]
    chart_classes = {
        'Mask AP of all classes so far': [list(record['per_class']) for record in section.records],
        'Mask AP of the base classes': [section.groups['base']] * len(steps),
    }
    charts = []
    for title, names in chart_classes.items():
        series = [
            Series(
                row.label, get_line_color(index), list(map(row.compute_mean_ap, names, steps)), row.is_joint
            )
            for index, row in enumerate(method_rows)
        ]
        charts.append(build_line_chart(title, steps, series))
    # Joint training selects other images, so its samples are shown only where there is no other method.
    samples = {
        row.label: [read_samples(row.runs[0].work_dir, step) for step in steps]
        for row in incremental_rows or method_rows
    }
    samples = {label: step_samples for label, step_samples in samples.items() if step_samples[-1]}
    return {
        'title': section.title,
        'rows': [(row.label, list(map(Cell, format_cells(section, row)[1:]))) for row in section.rows],
        'notes': format_notes(section),
        'charts': charts,
        'steps': steps,
        'classes': classes,
        'labels': [row.label for row in section.rows],
        'last_records': [
            {'per_class': {name: row.compute_mean_ap([name]) for name in classes}} for row in section.rows
        ],
        'histories': {row.label: build_class_history(_average_records(row)) for row in incremental_rows},
        'samples': samples,
        'legend': build_legend(item for step_samples in samples.values() for item in step_samples),
        'images': list(
            dict.fromkeys(image for step_samples in samples.values() for image in step_samples[-1])
        ),
    }


def _average_records(row: Row) -> list[Record]:
    """Return the row's per-class AP at each step, averaged over seeds."""
    return [
        {
            'step': record['step'],
            'classes': record['classes'],
            'updated_classes': record.get('updated_classes', []),
            'per_class': {name: row.compute_mean_ap([name], record['step']) for name in record['per_class']},
        }
        for record in row.runs[0].records
    ]
