"""What the templates need to show a record's errors, and to compare an extension with its source."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mmcis.evaluation.advice import build_advice
from mmcis.evaluation.class_metrics import compute_mean
from mmcis.evaluation.confusion_matrix import build_confusion_matrix
from mmcis.evaluation.results import Record, compute_precision_recall, get_subject_classes
from mmcis.evaluation.tables import Cell, format_ap, format_percent

LABEL_COLOR, DETECTION_COLOR = (0, 200, 255), (255, 110, 0)
MAX_ADVICE_CLASSES = 6


class ErrorGallery(NamedTuple):
    """Pairs of an example of a record and its thumbnail."""

    misses: Sequence[tuple[dict[str, Any], str]] = ()
    false_detections: Sequence[tuple[dict[str, Any], str]] = ()


def build_error_context(
    record: Record, subject_classes: Sequence[str], train_counts: Mapping[str, int] | None
) -> dict[str, Any]:
    """Summarize the errors of `subject_classes`. Only the confusion matrix also shows the other classes."""
    outcomes = [record['outcomes'][name] for name in subject_classes if name in record['outcomes']]
    return {
        'record': record,
        'labels': {name: label for label, name in enumerate(record['per_class'])},
        'subject_classes': subject_classes,
        'totals': {
            key: sum(counts[key] or 0 for counts in outcomes) for key in ('correct', 'missed', 'false')
        },
        'ratios': compute_precision_recall(outcomes),
        'advice': build_advice(record, subject_classes, train_counts),
        'matrix': build_confusion_matrix(record, subject_classes),
    }


def build_extension_context(
    records: Sequence[Record], source_step: int, train_counts: Mapping[str, int] | None
) -> dict[str, Any]:
    """Divide the classes into those that the steps after `source_step` learned, and the old ones."""
    record = records[-1]
    before: Record = next((item for item in records if item['step'] == source_step), {'per_class': {}})
    new_records = [item for item in records if item['step'] > source_step]
    added_classes = [name for item in new_records for name in item['classes']]
    subjects = dict.fromkeys(name for item in new_records for name in get_subject_classes(item))
    agreement = {name: value for name, value in record.get('agreement', {}).items() if value is not None}
    old_classes = sorted(
        (name for name in record['per_class'] if name not in subjects),
        key=lambda name: agreement.get(name, float('inf')),
    )
    subject_ap = None
    if (mean_ap := compute_mean(map(record['per_class'].get, subjects))) is not None:
        # A record has the interval of its own step's classes alone.
        has_interval = len(new_records) == 1 and record['segm_mAP']['new'] is not None
        subject_ap = format_ap(record, 'segm_mAP', 'new') if has_interval else Cell(format_percent(mean_ap))
    return {
        'errors': build_error_context(record, list(subjects), train_counts),
        'before': before,
        'added_classes': added_classes,
        'updated_classes': [name for name in subjects if name not in added_classes],
        'subject_ap': subject_ap,
        'old_classes': old_classes,
        'compared_classes': [name for name in old_classes if name in agreement],
        'old_ap_before': compute_mean(map(before['per_class'].get, old_classes)),
        'old_ap_after': compute_mean(map(record['per_class'].get, old_classes)),
    }
