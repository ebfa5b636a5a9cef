"""mmdet's delta box coder, IoU and NMS, over whole batches and without its copies to the device."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from mmdet.models.task_modules import DeltaXYWHBBoxCoder
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import nms

from mmcis.models.layers.tensor_ops import get_constant

MAX_LOG_SCALE = math.log(1000 / 16)
#: A box outside every image, with a score below every real one.
SENTINEL_BOX = (-2.0, -2.0, -1.0, -1.0, -1.0)


def convert_to_rois(bboxes: list[Tensor]) -> Tensor:
    """Return each image's (n, 4) boxes as one (RoIs, 5) tensor, with the image's index first."""
    return torch.cat([functional.pad(boxes, (1, 0), value=index) for index, boxes in enumerate(bboxes)])


def pad_bboxes(bboxes: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Return each image's (n, 4) boxes as (images, max(n, 1), 4), with a mask that is False for padding."""
    flagged = [functional.pad(boxes, (0, 1), value=1) for boxes in bboxes]
    padded = pad_sequence([*flagged, flagged[0].new_zeros(1, 5)], batch_first=True)[:-1]
    return padded[..., :4], padded[..., 4] > 0


def gather_rows(rows: Tensor, indices: Tensor) -> Tensor:
    """Select (images, m) `indices` from (images, n, k) `rows`."""
    return rows.gather(1, indices[..., None].expand(-1, -1, rows.shape[-1]))


def compute_areas(bboxes: Tensor) -> Tensor:
    return (bboxes[..., 2:] - bboxes[..., :2]).prod(-1)


def compute_intersections(gt_bboxes: Tensor, priors: Tensor) -> Tensor:
    """Return the (images, m, n) areas common to (images, m, 4) boxes and (images or 1, n, 4) priors."""
    # With the priors last, the inner loops run over contiguous memory.
    first, second = gt_bboxes[..., None], priors.mT.contiguous()[:, None]
    sides = torch.minimum(first[:, :, 2:], second[:, :, 2:]) - torch.maximum(
        first[:, :, :2], second[:, :, :2]
    )
    width, height = sides.clamp_(min=0).unbind(2)
    return width * height


def compute_ious(gt_bboxes: Tensor, priors: Tensor, intersections: Tensor) -> Tensor:
    unions = compute_areas(gt_bboxes)[..., None] + compute_areas(priors)[:, None] - intersections
    return intersections / unions.clamp_(min=1e-6)


def _get_centers_and_sizes(bboxes: Tensor) -> tuple[Tensor, Tensor]:
    low, high = bboxes.chunk(2, dim=-1)
    return (low + high) * 0.5, high - low


def _get_means_and_stds(coder: DeltaXYWHBBoxCoder, device: torch.device) -> tuple[Tensor, Tensor]:
    return get_constant(tuple(coder.means), device), get_constant(tuple(coder.stds), device)


def encode_bboxes(coder: DeltaXYWHBBoxCoder, priors: Tensor, bboxes: Tensor) -> Tensor:
    """Return the (..., 4) deltas that move `priors` onto `bboxes`."""
    prior_center, prior_size = _get_centers_and_sizes(priors)
    center, size = _get_centers_and_sizes(bboxes)
    means, stds = _get_means_and_stds(coder, priors.device)
    return (torch.cat([(center - prior_center) / prior_size, (size / prior_size).log()], -1) - means) / stds


def decode_bboxes(coder: DeltaXYWHBBoxCoder, priors: Tensor, deltas: Tensor, image_size: Tensor) -> Tensor:
    """Apply (..., 4) `deltas` to `priors`, and clip the boxes to the (..., 2) width and height."""
    prior_center, prior_size = _get_centers_and_sizes(priors)
    means, stds = _get_means_and_stds(coder, priors.device)
    shift, log_scale = (deltas * stds + means).chunk(2, dim=-1)
    center = prior_center + prior_size * shift
    half_size = prior_size * log_scale.clamp(-MAX_LOG_SCALE, MAX_LOG_SCALE).exp() * 0.5
    bboxes = torch.cat([center - half_size, center + half_size], -1)
    return bboxes.clamp(min=0).minimum(torch.cat([image_size] * 2, -1))


def select_with_nms(
    bboxes: Tensor, scores: Tensor, groups: Tensor, cfg: Mapping[str, Any], valid_mask: Tensor | None = None
) -> Tensor:
    """Return the indices of the best `cfg.max_per_img` valid boxes that survive NMS within their group."""
    if len(bboxes) == 0:
        return groups
    bboxes = bboxes + (groups * (bboxes.max() + 1))[:, None]
    # Invalid boxes all become the sentinel, which survives once and last. Filtering them would stall a GPU.
    sentinel = get_constant(SENTINEL_BOX, bboxes.device)
    rows = torch.cat([bboxes, scores[:, None]], 1)
    rows = rows if valid_mask is None else rows.where(valid_mask[:, None], sentinel)
    order = rows[:, 4].argsort(descending=True, stable=True)
    max_num = cfg['max_per_img'] if cfg['max_per_img'] > 0 else len(order)
    # Only a better box suppresses a box, so NMS on the best few is exact for those.
    # On a GPU, a second round costs more than a longer first one.
    num_considered = 4 * max_num if bboxes.is_cpu else max(4 * max_num, 2048)
    while True:
        best_rows = torch.cat([rows[order[:num_considered]], sentinel[None]])
        keep = nms(best_rows[:, :4], best_rows[:, 4], cfg['nms']['iou_threshold'])[:-1]
        if len(keep) >= max_num or num_considered >= len(order):
            return order[keep[:max_num]]
        num_considered *= 4
