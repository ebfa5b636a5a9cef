"""A run's metrics as text tables. No torch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from mmcis.evaluation.class_metrics import compute_mean
from mmcis.evaluation.intervals import CONFIDENCE_LEVEL
from mmcis.evaluation.results import Record, sort_by_f1
from mmcis.evaluation.thresholds import DEFAULT_SCORE_THR
from mmcis.structures.scenario import GROUPS

MAX_CLASS_ROWS = 20
ABSENT = '-'
NOT_EVALUATED = 'not evaluated'
INTERVAL_LABEL = f'{CONFIDENCE_LEVEL:.0%} interval'


class Cell(NamedTuple):
    """A formatted value. An AP also has an interval and an instance count, unless its file predates them."""

    value: str
    interval: str = ''
    num_instances: str = ''


def format_percent(value: float | None, missing: str = ABSENT) -> str:
    # Adding 0 turns -0.0 into 0.0.
    return missing if value is None else f'{round(100 * value, 1) + 0:.1f}'


def format_ap(record: Record, key: str, name: str, missing: str = NOT_EVALUATED) -> Cell:
    """Format `record[key][name]`, where `name` is a class or a group."""
    value = format_percent(record.get(key, {}).get(name), missing)
    interval = record.get('intervals', {}).get(key, {}).get(name)
    if not interval:
        return Cell(value)
    return Cell(value, '-'.join(map(format_percent, interval)), str(record['num_instances'][key][name]))


def format_group_aps(record: Record, step: int) -> list[Cell]:
    """Return a cell per group. A group without classes differs from one without validation instances."""
    has_classes = {'intermediate': step >= 2, 'new': step >= 1}
    return [
        format_ap(record, 'segm_mAP', group, NOT_EVALUATED if has_classes.get(group, True) else ABSENT)
        for group in GROUPS
    ]


def build_step_table(records: Sequence[Record]) -> tuple[list[str], dict[str, list[Cell]]]:
    """Return the header and the rows of mask AP by title: a row per step, and below it one per variant."""
    with_agreement = any('agreement' in record for record in records)
    rows = {}
    for record in records:
        step = record['step']
        variants = {f'{step}, {label}': variant for label, variant in record.get('variants', {}).items()}
        for title, entry in {str(step): record, **variants}.items():
            rows[title] = [
                Cell(str(len(record['per_class']))),
                *format_group_aps(entry, step),
                Cell(format_percent(entry.get('forgetting', {}).get('all'))),
            ]
            if with_agreement:
                # Earlier files have only the value of each class.
                mean_agreement = format_percent(compute_mean(entry.get('agreement', {}).values()))
                rows[title].append(format_ap(entry, 'mean_agreement', 'all', mean_agreement))
    return ['step', 'classes', *GROUPS, 'forgetting', *['agreement'] * with_agreement], rows


def format_rows(header: Sequence[str], rows: Sequence[Sequence[str]], style: str = 'simple') -> str:
    """Align cells in one of tabulate's styles: the first column to the left, the others to the right."""
    align = ['left', *['right'] * (len(header) - 1)] if rows else None
    return tabulate(rows, header, tablefmt=style, disable_numparse=True, colalign=align)


def format_ap_table(header: Sequence[str], rows: Mapping[str, Sequence[Cell]]) -> str:
    """Format each row as a line of values, a line of intervals and a line of instance counts."""
    lines = [
        [label, *fields]
        for title, cells in rows.items()
        for label, *fields in zip((title, INTERVAL_LABEL, 'instances'), *cells, strict=True)
        if any(fields)
    ]
    return 'Mask AP (%)\n' + format_rows(header, lines)


def format_results_table(records: Sequence[Record]) -> str:
    table = format_ap_table(*build_step_table(records))
    return table if is_evaluated(records) else f'{table}\nThere are no validation instances of these classes.'


def format_class_table(record: Record, classes: Sequence[str] | None = None) -> str:
    """Format precision, recall and threshold of the evaluated among `classes`, from the lowest F1 on."""
    names = sort_by_f1(record, filter(record['outcomes'].__contains__, classes or record['outcomes']))
    rows = [
        [
            name,
            *(format_percent(record[key][name]) for key in ('per_class', 'precision', 'recall', 'f1')),
            f'{record["score_thrs"].get(name, DEFAULT_SCORE_THR):.2f}',
            str(record['num_instances']['per_class'][name]),
        ]
        for name in names[:MAX_CLASS_ROWS]
    ]
    table = format_rows(['class', 'mask AP', 'precision', 'recall', 'F1', 'threshold', 'instances'], rows)
    num_hidden = len(names) - len(rows)
    return table + f'\n{num_hidden} classes with a higher F1 are in results.json.' * bool(num_hidden)


def is_evaluated(records: Sequence[Record]) -> bool:
    return any(record['segm_mAP']['all'] is not None for record in records)
