"""Collects, image by image, what the error analysis needs of the detections."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from mmengine.dist import all_gather_object

from mmcis.evaluation.average_precision import IOU_THRESHOLDS
from mmcis.evaluation.error_analysis import DETECTION_DTYPE, MAX_EXAMPLES, FalseMask
from mmcis.evaluation.thresholds import CANDIDATE_THRS
from mmcis.structures.rle import encode_mask

if TYPE_CHECKING:
    from torch import Tensor

#: Masks of different classes are compared only from this box IoU on.
MIN_BOX_IOU = 0.2
#: A detection is near an instance from this box IoU on. It is low, since one box may span several objects.
NEARBY_BOX_IOU = 0.05
#: The number of false masks kept over all classes, unless that leaves a class fewer than one.
MAX_FALSE_MASKS = 400


class MatchedImage(NamedTuple):
    """One image's D evaluated detections, and their relation to its G instances."""

    image_index: int
    labels: np.ndarray  # (D,)
    scores: np.ndarray  # (D,)
    matched_gt_inds: np.ndarray  # (D,), at mask IoU 0.5; -1 for none
    ignored: np.ndarray  # (D,) bool, at mask IoU 0.5
    gt_labels: np.ndarray  # (G,); -1 for an ignored region and for a class that the model lacks
    mask_ious: np.ndarray  # (D, G)
    box_ious: np.ndarray  # (D, G)
    masks: Tensor  # (N, H, W), before the limit on detections per class
    mask_inds: np.ndarray  # (D,), into `masks`


class ErrorCollector:
    """Keeps a few bytes per detection, and the masks of each class's most confident false detections.

    Args:
        exhaustive_classes: those whose instances are all labeled, so that an unmatched detection is false.
    """

    def __init__(self, classes: Sequence[str], exhaustive_classes: Collection[str]) -> None:
        self._is_exhaustive = np.array([name in exhaustive_classes for name in classes], bool)
        self._masks_per_class = min(max(MAX_FALSE_MASKS // max(len(exhaustive_classes), 1), 1), MAX_EXAMPLES)
        self._detections: dict[int, np.ndarray] = {}
        self._false_masks: dict[int, list[FalseMask]] = defaultdict(list)  # a min-heap per label

    def add_image(self, image: MatchedImage) -> None:
        if image.image_index in self._detections:
            return
        rows = np.flatnonzero(~image.ignored & (image.scores > CANDIDATE_THRS[0]))
        same_class = image.labels[rows, None] == image.gt_labels
        detections = np.empty(len(rows), DETECTION_DTYPE)
        detections['image_index'] = image.image_index
        detections['label'], detections['score'] = image.labels[rows], image.scores[rows]
        detections['matched_gt'] = image.matched_gt_inds[rows]
        detections['nearby_gt'] = _find_best_columns(image.box_ious[rows] * same_class, NEARBY_BOX_IOU)
        detections['other_class_gt'] = _find_best_columns(
            image.mask_ious[rows] * (~same_class & (image.gt_labels >= 0)), IOU_THRESHOLDS[0]
        )
        self._detections[image.image_index] = detections
        false_inds = np.flatnonzero((detections['matched_gt'] < 0) & self._is_exhaustive[detections['label']])
        # One per image and class, so that no image fills the gallery. A class's scores are descending.
        _, first_inds = np.unique(detections['label'][false_inds], return_index=True)
        for index in false_inds[first_inds]:
            self._add_false_mask(detections[index], image.masks, int(image.mask_inds[rows[index]]))

    def _add_false_mask(self, detection: Any, masks: Tensor, mask_index: int) -> None:
        heap = self._false_masks[int(detection['label'])]
        priority = float(detection['score']), -int(detection['image_index'])
        is_full = len(heap) == self._masks_per_class
        if not is_full or priority > heap[0].priority:
            entry = FalseMask(priority, detection, encode_mask(masks[mask_index].cpu().numpy()))
            (heapq.heapreplace if is_full else heapq.heappush)(heap, entry)

    def gather(self) -> tuple[np.ndarray, list[FalseMask]]:
        """Return all ranks' detections by image, and their false masks, as one process would have them."""
        detections: dict[int, np.ndarray] = {}
        false_masks: dict[int, dict[tuple[float, int], FalseMask]] = defaultdict(dict)
        # Keyed, since a sampler pads a rank's shard with another rank's image.
        for rank_detections, rank_masks in all_gather_object((self._detections, self._false_masks)):
            detections |= rank_detections
            for label, heap in rank_masks.items():
                false_masks[label] |= {entry.priority: entry for entry in heap}
        return (
            np.concatenate([np.empty(0, DETECTION_DTYPE), *map(detections.__getitem__, sorted(detections))]),
            [
                entry
                for label in sorted(false_masks)
                for entry in heapq.nlargest(self._masks_per_class, false_masks[label].values())
            ],
        )


def _find_best_columns(ious: np.ndarray, min_iou: float) -> np.ndarray | int:
    """Return each row's column of the highest IoU, or -1 where that is below `min_iou`."""
    return np.where(ious.max(axis=1) >= min_iou, ious.argmax(axis=1), -1) if ious.size else -1
