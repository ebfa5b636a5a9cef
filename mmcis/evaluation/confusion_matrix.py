"""A record's confusion matrix, limited to the classes with the most errors."""

from collections import Counter
from collections.abc import Collection
from typing import NamedTuple

from mmcis.evaluation.results import Record

MAX_CLASSES = 24


class ConfusionMatrix(NamedTuple):
    """Each instance and each detection counts once. The name None stands for all classes not shown."""

    columns: list[str | None]  #: the predicted classes
    rows: dict[str | None, list[int]]  #: by labeled class: a count for each column, then the missed
    false_counts: list[int | None]  #: for each column; None where the class is not labeled completely
    num_hidden: int


def build_confusion_matrix(
    record: Record, subject_classes: Collection[str] = (), max_classes: int = MAX_CLASSES
) -> ConfusionMatrix:
    """Show `subject_classes` first, then the most frequent confusions, then the classes with most errors."""
    outcomes, confusions = record['outcomes'], record['confusions']
    by_errors = sorted(outcomes, key=lambda name: -outcomes[name]['missed'] - (outcomes[name]['false'] or 0))
    subjects = set(subject_classes)
    ranking = dict.fromkeys(
        [
            *[name for name in by_errors if name in subjects][: max_classes // 2],
            *(confusion[key] for confusion in confusions for key in ('labeled', 'predicted')),
            *by_errors,
        ]
    )
    shown = set(list(ranking)[:max_classes])
    columns: list[str | None] = [name for name in record['per_class'] if name in shown]
    columns += [None] * (len(ranking) > len(shown))

    def get_group(name: str) -> str | None:
        return name if name in shown else None

    cells: Counter[tuple[str | None, str | None]] = Counter()
    missed: Counter[str | None] = Counter()
    false: Counter[str | None] = Counter()
    for name, counts in outcomes.items():
        cells[get_group(name), get_group(name)] += counts['correct']
        missed[get_group(name)] += counts['missed']
        if counts['false'] is not None:
            false[get_group(name)] += counts['false']
    for confusion in confusions:
        labeled, predicted, count = (confusion[key] for key in ('labeled', 'predicted', 'count'))
        cells[get_group(labeled), get_group(predicted)] += count
        missed[get_group(labeled)] -= count
        if outcomes.get(predicted, {}).get('false') is not None:
            false[get_group(predicted)] -= count
    return ConfusionMatrix(
        columns,
        {row: [*(cells[row, column] for column in columns), missed[row]] for row in columns if row in missed},
        [false.get(column) for column in columns],
        len(ranking) - len(shown),
    )
