"""Precision, recall, confusions and the worst errors, at mask IoU 0.5 and each class's score threshold."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mmcis.evaluation.thresholds import find_best_f1, resolve_score_thrs, select_score_thr

if TYPE_CHECKING:
    from mmcis.structures.annotations import Annotations, Rle

MAX_EXAMPLES = 12

#: A `_gt` field indexes the image's instances, and is -1 for none.
DETECTION_DTYPE = np.dtype(
    [
        ('image_index', np.int32),
        ('label', np.int32),
        ('score', np.float32),
        ('matched_gt', np.int32),
        ('nearby_gt', np.int32),  # of its class, with the highest box IoU
        ('other_class_gt', np.int32),  # of another class, with a mask IoU of at least 0.5
    ]
)


class FalseMask(NamedTuple):
    priority: tuple[float, int]  #: unique within a class
    detection: Any  #: one `DETECTION_DTYPE` element
    rle: Rle


class ErrorAnalysis:
    """Selects each class's threshold, and classifies the errors of the detections above it.

    Args:
        detections: those of all images that are not ignored, as `DETECTION_DTYPE`.
        exhaustive_classes: those whose instances are all labeled. The others have no false detections.
        earlier_thrs: the thresholds that `select_score_thr` may keep.
        subject_classes: those that the step learned. A fit replaces their earlier threshold, however few
            instances it has, and their errors come first among the examples.
    """

    def __init__(
        self,
        annotations: Annotations,
        classes: Sequence[str],
        detections: np.ndarray,
        *,
        exhaustive_classes: Collection[str],
        earlier_thrs: Mapping[str, float],
        subject_classes: Collection[str] = (),
    ) -> None:
        self.images, self.classes, self.detections = annotations.images, classes, detections
        self.exhaustive_classes, self.subject_classes = set(exhaustive_classes), set(subject_classes)
        labels = {name: label for label, name in enumerate(classes)}
        # The instances of all images, in one sequence.
        self._instances = [instance for image in self.images for instance in image.instances]
        self._offsets = np.cumsum([0, *(len(image.instances) for image in self.images)])
        self._gt_labels = np.array(
            [-1 if instance.crowd else labels.get(instance.name, -1) for instance in self._instances], int
        )
        self._num_instances = self._count_labels(self._gt_labels[self._gt_labels >= 0])
        self._scores, self._correct = detections['score'].astype(float), detections['matched_gt'] >= 0
        self._fit_thresholds(earlier_thrs)
        self._thrs = np.array(resolve_score_thrs(classes, self.score_thrs)[0])
        self._kept = self._scores > self._thrs[detections['label']]
        self._false = self._kept & ~self._correct
        self._missed = (self._gt_labels >= 0) & (self._find_best_rows('matched_gt', self._kept) < 0)
        # For each instance, the row of the detection that explains why it was missed.
        self._causes = {
            cause: np.where(self._missed, self._find_best_rows(field, selection), -1)
            for cause, field, selection in (
                ('other_class', 'other_class_gt', self._false),
                ('low_score', 'matched_gt', self._correct),
                ('nearby', 'nearby_gt', self._false),
            )
        }

    def _count_labels(self, labels: np.ndarray) -> list[int]:
        return np.bincount(labels, minlength=len(self.classes)).tolist()

    def _fit_thresholds(self, earlier_thrs: Mapping[str, float]) -> None:
        order = np.argsort(self.detections['label'], kind='stable')
        starts = np.searchsorted(self.detections['label'][order], np.arange(len(self.classes) + 1))
        self.best_f1, self.score_thrs = {}, {}
        for label, name in enumerate(self.classes):
            rows, num_instances = order[starts[label] : starts[label + 1]], self._num_instances[label]
            best = None
            if name in self.exhaustive_classes:
                best = find_best_f1(self._scores[rows], self._correct[rows], num_instances)
            if best:
                self.best_f1[name] = best
            earlier_thr = None if best and name in self.subject_classes else earlier_thrs.get(name)
            if (score_thr := select_score_thr(best, num_instances, earlier_thr)) is not None:
                self.score_thrs[name] = score_thr

    def _find_best_rows(self, field: str, selection: np.ndarray) -> np.ndarray:
        """Return, for each instance, the most confident selected detection whose `field` names it, or -1."""
        rows = np.flatnonzero(selection & (self.detections[field] >= 0))
        rows = rows[np.argsort(-self._scores[rows], kind='stable')]
        gt_inds = self._offsets[self.detections['image_index'][rows]] + self.detections[field][rows]
        gt_inds, first_inds = np.unique(gt_inds, return_index=True)
        best_rows = np.full(len(self._instances), -1)
        best_rows[gt_inds] = rows[first_inds]
        return best_rows

    def count_outcomes(self) -> dict[str, dict[str, int | None]]:
        """Return the counts of each class that has instances. Those of false detections may be None."""
        labels = self.detections['label']
        unconfused = self._false & (self.detections['other_class_gt'] < 0)
        is_nearby = self.detections['nearby_gt'] >= 0
        counts = {
            'correct': self._count_labels(labels[self._kept & self._correct]),
            'missed': self._count_labels(self._gt_labels[self._missed]),
            'missed_low_score': self._count_labels(self._gt_labels[self._causes['low_score'] >= 0]),
        }
        false_counts = {
            'false': self._count_labels(labels[self._false]),
            'false_nearby': self._count_labels(labels[unconfused & is_nearby]),
            'false_background': self._count_labels(labels[unconfused & ~is_nearby]),
        }
        return {
            name: {key: values[label] for key, values in counts.items()}
            | {
                key: values[label] if name in self.exhaustive_classes else None
                for key, values in false_counts.items()
            }
            for label, name in enumerate(self.classes)
            if self._num_instances[label]
        }

    def list_confusions(self) -> list[dict[str, Any]]:
        """Return how often an instance was missed and detected as another class, most frequent first."""
        rows = self._causes['other_class']
        gt_labels, labels = self._gt_labels[rows >= 0], self.detections['label'][rows[rows >= 0]]
        counts = Counter(sorted(zip(gt_labels.tolist(), labels.tolist(), strict=True)))
        return [
            {'labeled': self.classes[gt_label], 'predicted': self.classes[label], 'count': count}
            for (gt_label, label), count in counts.most_common()
        ]

    def select_misses(self) -> list[dict[str, Any]]:
        """Return the worst misses: by the lowest score of a matching detection, then by the largest size."""
        gt_inds = np.flatnonzero(self._missed)
        scores = np.append(self._scores, 0)[self._causes['low_score'][gt_inds]].tolist()
        image_inds = (np.searchsorted(self._offsets, gt_inds, side='right') - 1).tolist()
        candidates = sorted(
            (score, -self._instances[gt].area / (self.images[i].height * self.images[i].width), i, gt)
            for score, i, gt in zip(scores, image_inds, gt_inds.tolist(), strict=True)
        )
        selected = self._select_examples((self._instances[gt].name, i, gt) for *_, i, gt in candidates)
        examples = []
        for name, image_index, gt in selected:
            cause = next((cause for cause, rows in self._causes.items() if rows[gt] >= 0), 'no_detection')
            example = self._describe_example(name, image_index, cause, int(gt - self._offsets[image_index]))
            if cause in self._causes:
                detection = self.detections[self._causes[cause][gt]]
                example['score'] = round(float(detection['score']), 4)
                if cause == 'other_class':
                    example['other_class'] = self.classes[detection['label']]
            examples.append(example)
        return examples

    def select_false_detections(self, false_masks: Sequence[FalseMask]) -> list[dict[str, Any]]:
        """Return the most confident false detections that pass their class's threshold."""
        candidates = [
            (self.classes[entry.detection['label']], int(entry.detection['image_index']), entry)
            for entry in sorted(false_masks, key=lambda entry: entry.priority, reverse=True)
            if entry.priority[0] > self._thrs[entry.detection['label']]
        ]
        examples = []
        for name, image_index, (priority, detection, rle) in self._select_examples(candidates):
            cause, gt_index = 'background', None
            if detection['other_class_gt'] >= 0:
                cause, gt_index = 'other_class', int(detection['other_class_gt'])
            elif detection['nearby_gt'] >= 0:
                cause, gt_index = 'nearby', int(detection['nearby_gt'])
            example = self._describe_example(name, image_index, cause, gt_index)
            if cause == 'other_class':
                example['other_class'] = self._instances[self._offsets[image_index] + gt_index].name
            examples.append(example | {'score': round(priority[0], 4), 'mask': rle})
        return examples

    def _select_examples(self, candidates: Iterable[tuple[str, int, Any]]) -> list[tuple[str, int, Any]]:
        """Take each class's worst in turn, from (class, image index, item) triples sorted worst first."""
        image_inds: dict[str, set[int]] = {}
        ranked = []
        for candidate in candidates:
            name, image_index, _ = candidate
            used_inds = image_inds.setdefault(name, set())
            if image_index not in used_inds and len(used_inds) < MAX_EXAMPLES:
                used_inds.add(image_index)
                # The subject's third example ranks before another class's first.
                ranked.append((len(used_inds) * (1 if name in self.subject_classes else 4), candidate))
        return [candidate for _, candidate in sorted(ranked, key=lambda item: item[0])[:MAX_EXAMPLES]]

    def _describe_example(
        self, name: str, image_index: int, cause: str, instance_index: int | None
    ) -> dict[str, Any]:
        return {
            'class': name,
            'cause': cause,
            'file_name': self.images[image_index].file_name,
            'image_index': image_index,
            'instance_index': instance_index,
        }
