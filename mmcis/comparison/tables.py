"""A comparison's tables: for the terminal, as Markdown and as CSV."""

import csv
import io
import re
from collections.abc import Sequence

from mmcis.comparison.summary import Row, Section, Statistic
from mmcis.evaluation.tables import ABSENT, NOT_EVALUATED, format_rows
from mmcis.structures.scenario import GROUPS

#: Each metric's heading, the factor that gives its printed unit, and its decimals.
COLUMNS = {
    **{group: (group, 100, 1) for group in GROUPS},
    'ratio_to_joint': ('% of joint', 100, 1),
    'forgetting': ('forgetting', 100, 1),
    'parameters': ('params (M)', 1e-6, 1),
    'train_seconds': ('train (min)', 1 / 60, 1),
    'inference_seconds': ('ms / image', 1000, 0),
}
HEADER = ['method', 'seeds', *(heading for heading, _, _ in COLUMNS.values())]


def format_cells(section: Section, row: Row) -> list[str]:
    groups = section.groups
    values = [
        _format_statistic(row.metrics[key], factor, decimals, NOT_EVALUATED if groups.get(key) else ABSENT)
        for key, (_, factor, decimals) in COLUMNS.items()
    ]
    return [row.label, str(len(row.runs)), *values]


def _format_statistic(statistic: Statistic, factor: float, decimals: int, missing: str) -> str:
    values = [statistic.mean, statistic.std or None]  # No '± 0' after a metric that no seed changes.
    parts = [f'{round(value * factor, decimals) + 0:.{decimals}f}' for value in values if value is not None]
    return ' ± '.join(parts) or missing


def format_notes(section: Section) -> list[str]:
    """Return the notes that explain a section's table."""
    devices = sorted({str(run.results.get('device')) for row in section.rows for run in row.runs})
    lines = [
        'Mask AP (%) after the last step: mean ± standard deviation over seeds.',
        f'Timed on: {"; ".join(devices)}.',
    ]
    if sum(row.is_joint for row in section.rows) > 1:
        pairs = [
            f'{row.label} to {row.joint.label}' for row in section.rows if row.joint and not row.is_joint
        ]
        lines += [f'Ratios: {"; ".join(pairs)}.'] * bool(pairs)
    return lines


def format_text(sections: Sequence[Section]) -> str:
    return '\n\n'.join(
        '\n'.join(
            [
                section.title,
                format_rows(HEADER, [format_cells(section, row) for row in section.rows]),
                *format_notes(section),
            ]
        )
        for section in sections
    )


def format_markdown(sections: Sequence[Section]) -> str:
    blocks = []
    for section in sections:
        rows = [[_escape_markdown(row.label), *format_cells(section, row)[1:]] for row in section.rows]
        blocks += [f'## {_escape_markdown(section.title)}', format_rows(HEADER, rows, 'pipe')]
        blocks.append(' '.join(map(_escape_markdown, format_notes(section))))
    return '\n\n'.join(blocks) + '\n'


def _escape_markdown(text: str) -> str:
    # An underscore inside a word is no markup, and config names are full of them.
    return re.sub(r'[\\`*\[\]<>|&~#$]|(?<![^\W_])_|_(?![^\W_])', r'\\\g<0>', ' '.join(text.split()))


def format_csv(sections: Sequence[Section]) -> str:
    """Unrounded, in `results.json`'s units. The byte-order mark makes spreadsheets read it as UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        ['scenario', 'method', 'seeds', *(key + suffix for key in COLUMNS for suffix in ('', '_std'))]
    )
    for section in sections:
        for row in section.rows:
            values = [value for key in COLUMNS for value in row.metrics[key]]
            writer.writerow([_escape_csv(section.title), _escape_csv(row.label), len(row.runs), *values])
    return '\ufeff' + text.getvalue()


def _escape_csv(text: str) -> str:
    """Escape a formula, also after a semicolon or tab, where some locales' spreadsheets start a new cell."""
    return re.sub(r'(^|;)(?=[ "]*[-=+@])', r"\1'", ' '.join(text.split()))
