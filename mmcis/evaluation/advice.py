"""What to label next: rules over a record, each of which states the measurements that triggered it."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from mmcis.evaluation.results import Record, sort_by_f1
from mmcis.evaluation.tables import INTERVAL_LABEL, format_percent
from mmcis.evaluation.thresholds import MIN_RELIABLE_INSTANCES

#: An error type needs attention from this count on, if it is also this fraction of its class.
MIN_ERROR_COUNT, MIN_ERROR_RATIO = 2, 0.1
MAX_INTERVAL_WIDTH = 0.2
MAX_CONFUSIONS_PER_CLASS = 2


class Advice(NamedTuple):
    action: str
    evidence: str


def build_advice(
    record: Record, classes: Sequence[str], train_counts: Mapping[str, int] | None = None
) -> dict[str, list[Advice]]:
    """Return the advice for those of `classes` that have any, from the lowest F1 to the highest."""
    confusions = defaultdict(list)
    for confusion in record['confusions']:
        confusions[confusion['labeled']].append(confusion)
    advice = {
        name: list(_apply_rules(record, name, confusions[name], (train_counts or {}).get(name)))
        for name in sort_by_f1(record, classes)
    }
    return {name: items for name, items in advice.items() if items}


def _is_frequent(count: int, total: int) -> bool:
    return count >= max(MIN_ERROR_COUNT, MIN_ERROR_RATIO * total)


def _apply_rules(
    record: Record, name: str, confusions: Sequence[Mapping[str, Any]], train_count: int | None
) -> Iterator[Advice]:
    counts = record['outcomes'].get(name)
    training_note = '' if train_count is None else f' Training instances: {train_count}.'
    if counts is None:
        yield Advice(
            'Label validation images', f'It has no validation instance, so it is untested.{training_note}'
        )
        return
    num_instances = counts['correct'] + counts['missed']
    if _is_frequent(counts['missed'], num_instances):
        yield Advice(
            'Label more images like the misses',
            f'{counts["missed"]} of {num_instances} validation instances were missed.{training_note}',
        )
    for confusion in confusions[:MAX_CONFUSIONS_PER_CLASS]:
        if _is_frequent(confusion['count'], num_instances):
            yield Advice(
                f'Label examples that tell it from {confusion["predicted"]}',
                f'{confusion["count"]} of {num_instances} were detected as that class instead.',
            )
    num_detections = counts['correct'] + (counts['false'] or 0)
    if _is_frequent(counts['false_background'] or 0, num_detections):
        yield Advice(
            'Check its false detections',
            f'{counts["false_background"]} of {num_detections} detections match no label and are not near '
            'one of this class. Label those that are real, and add images like the others.',
        )
    if _is_frequent(counts['false_nearby'] or 0, num_detections):
        yield Advice(
            'Check that its masks are drawn consistently',
            f'{counts["false_nearby"]} of {num_detections} detections are near a label of this class, but '
            'overlap it too little or repeat another detection.',
        )
    lower, upper = record['intervals']['per_class'][name]
    if num_instances < MIN_RELIABLE_INSTANCES or upper - lower > MAX_INTERVAL_WIDTH:
        yield Advice(
            'Label more validation images',
            f'The {INTERVAL_LABEL} of its mask AP is {format_percent(lower)} to {format_percent(upper)}. '
            f'Validation instances: {num_instances}.',
        )
