"""The IoU of predictions with one image's instances.

Predicted masks are never encoded. A mask is read only within the extent of a candidate instance, and its
area is counted only if the intersection is large enough for a match.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from pycocotools import mask as coco_mask

from mmcis.evaluation.average_precision import IOU_THRESHOLDS

if TYPE_CHECKING:
    from torch import Tensor

    from mmcis.structures.annotations import ImageRecord, Rle


class CroppedMask:
    """An instance's mask, cropped to its extent and stored as RLE."""

    def __init__(self, rle: Rle) -> None:
        self.area = int(coco_mask.area(rle))
        x, y, w, h = map(int, coco_mask.toBbox(rle))
        self.extent = np.s_[y : y + h, x : x + w]
        self._rle = (
            coco_mask.encode(np.asfortranarray(coco_mask.decode(rle)[self.extent])) if self.area else None
        )

    def decode(self) -> np.ndarray:
        """Return the (h, w) bool pixels inside `extent`."""
        return np.ascontiguousarray(coco_mask.decode(self._rle)).view(bool)


class ImageGroundTruth:
    """One image's instances and ignored regions. For a region, the union is the detection's area."""

    def __init__(self, image: ImageRecord) -> None:
        self.image = image
        self.names = [instance.name for instance in image.instances]
        self.ignored = np.array([instance.crowd for instance in image.instances], dtype=bool)
        self._boxes = _convert_to_xywh([instance.bbox for instance in image.instances])

    @cached_property
    def _masks(self) -> list[CroppedMask]:
        return [CroppedMask(instance.to_rle()) for instance in self.image.instances]

    def compute_box_ious(self, boxes: np.ndarray) -> np.ndarray:
        """Return the (D, G) IoUs of (D, 4) xyxy boxes."""
        if not self.names:
            return np.zeros((len(boxes), 0))
        return coco_mask.iou(_convert_to_xywh(boxes), self._boxes, self.ignored.astype(np.uint8))

    def compute_mask_ious(self, masks: Tensor, candidates: np.ndarray) -> np.ndarray:
        """Return the (D, G) IoUs of (D, H, W) masks: 0 outside `candidates`, and possibly where below 0.5."""
        ious = np.zeros(candidates.shape)
        rows = np.flatnonzero(candidates.any(axis=1)).tolist()
        if not rows:
            return ious
        # One transfer from a GPU, and no copy on a CPU.
        bitmaps = masks.numpy() if masks.is_cpu else dict(zip(rows, masks[rows].cpu().numpy(), strict=True))
        areas: dict[int, int] = {}
        for column in np.flatnonzero(candidates.any(axis=0)).tolist():
            gt_mask, ignored = self._masks[column], self.ignored[column]
            if not gt_mask.area:
                continue
            gt_pixels = gt_mask.decode()
            min_intersection = 1 if ignored else IOU_THRESHOLDS[0] * gt_mask.area
            for row in np.flatnonzero(candidates[:, column]).tolist():
                intersection = np.count_nonzero(bitmaps[row][gt_mask.extent] & gt_pixels)
                if intersection >= min_intersection:
                    if row not in areas:
                        areas[row] = int(np.count_nonzero(bitmaps[row]))
                    union = areas[row] + (0 if ignored else gt_mask.area - intersection)
                    ious[row, column] = intersection / union
        return ious


def _convert_to_xywh(boxes: np.ndarray | Sequence[Sequence[float]]) -> np.ndarray:
    xywh = np.array(boxes, dtype=np.float64).reshape(-1, 4)
    xywh[:, 2:] -= xywh[:, :2]
    return xywh
