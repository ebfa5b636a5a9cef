"""Pastes RoI masks into image-size masks, writing only the pixels inside their boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor


def _get_resize_weights(low: Tensor, high: Tensor, num_pixels: int, num_bins: int) -> Tensor:
    """Return the (boxes, pixels, bins) bilinear weights that stretch the bins from `low` to `high`."""
    centers = torch.arange(num_pixels, device=low.device) + 0.5
    coords = (centers - low[:, None]) / (high - low).clamp(min=1e-6)[:, None] * num_bins - 0.5
    return (coords[..., None] - torch.arange(num_bins, device=low.device)).abs_().neg_().add_(1).relu_()


def paste_masks(roi_masks: Tensor, bboxes: Tensor, threshold: float, out: Sequence[Tensor]) -> None:
    """Threshold (n, h, w) probabilities within (n, 4) `bboxes` into the n zeroed boolean masks of `out`."""
    height, width = out[0].shape
    left, top, right, bottom = bboxes.unbind(1)
    rows = _get_resize_weights(top, bottom, height, roi_masks.shape[1]) @ roi_masks
    columns = _get_resize_weights(left, right, width, roi_masks.shape[2]).transpose(1, 2)
    # As in mmdet, a margin of one pixel serves thresholds below 0.5.
    bounds = torch.cat([bboxes[:, :2].floor() - 1, bboxes[:, 2:].ceil() + 1], 1).clamp(min=0).int().tolist()
    for mask, row, column, (x0, y0, x1, y1) in zip(out, rows, columns, bounds, strict=True):
        torch.ge(row[y0:y1] @ column[:, x0:x1], threshold, out=mask[y0:y1, x0:x1])
