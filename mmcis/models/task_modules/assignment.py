"""mmdet's `MaxIoUAssigner` for a whole batch at once, with no host synchronization."""

from collections.abc import Iterator

import torch
from mmdet.models.task_modules import MaxIoUAssigner
from torch import Tensor

from mmcis.models.task_modules.box_ops import compute_areas, compute_intersections, compute_ious
from mmcis.models.task_modules.gt_batch import GroundTruthBatch, IgnoredRegions

IGNORED, BACKGROUND = -2, -1
#: IoUs are computed this many at a time, which bounds memory for any number of objects.
MAX_IOU_ELEMENTS = 1 << 22
#: A prior with more than this fraction of its area inside an ignored region is not background.
IGNORE_IOF_THR = 0.5


def assign_priors(
    priors: Tensor, gt: GroundTruthBatch, assigner: MaxIoUAssigner, valid_mask: Tensor | None = None
) -> Tensor:
    """Return the (images, n) index of each prior's object, or else `BACKGROUND` or `IGNORED`.

    Args:
        priors: (images or 1, n, 4).
        valid_mask: (images, n). The other priors are ignored.
    """
    max_ious = priors.new_full((len(gt.bboxes), priors.shape[1]), -1)
    argmax_inds = torch.zeros_like(max_ious, dtype=torch.long)
    low_quality_inds = torch.full_like(argmax_inds, -1)
    for chunk in _iter_chunks(gt.bboxes, priors):
        gt_bboxes, pair_mask = gt.bboxes[:, chunk], gt.valid_mask[:, chunk, None]
        ious = compute_ious(gt_bboxes, priors, compute_intersections(gt_bboxes, priors))
        ious.masked_fill_(~(pair_mask if valid_mask is None else pair_mask & valid_mask[:, None]), -1)
        chunk_ious, chunk_inds = ious.max(1)
        argmax_inds = torch.where(chunk_ious > max_ious, chunk_inds + chunk.start, argmax_inds)
        max_ious = max_ious.maximum(chunk_ious)
        if assigner.match_low_quality:
            matched_gt_inds = _match_low_quality(ious, assigner)
            low_quality_inds = torch.where(
                matched_gt_inds >= 0, matched_gt_inds + chunk.start, low_quality_inds
            )

    background_mask = max_ious < assigner.neg_iou_thr
    if gt.ignored_regions:
        background_mask &= ~_find_ignored_priors(priors, gt.ignored_regions, assigner.neg_iou_thr)
    gt_inds = argmax_inds.where(
        max_ious >= assigner.pos_iou_thr, torch.where(background_mask, BACKGROUND, IGNORED)
    )
    gt_inds = low_quality_inds.where(low_quality_inds >= 0, gt_inds)
    return gt_inds if valid_mask is None else gt_inds.masked_fill_(~valid_mask, IGNORED)


def _iter_chunks(bboxes: Tensor, priors: Tensor) -> Iterator[slice]:
    num_images, num_bboxes = bboxes.shape[:2]
    chunk_size = max(MAX_IOU_ELEMENTS // (num_images * priors.shape[1]), 1)
    return (slice(start, start + chunk_size) for start in range(0, num_bboxes, chunk_size))


def _match_low_quality(ious: Tensor, assigner: MaxIoUAssigner) -> Tensor:
    """Give each object its best priors. As in mmdet, the last of several objects gets a contested prior."""
    best_ious, best_prior_inds = ious.max(2)
    gt_inds = torch.arange(ious.shape[1], dtype=torch.int32, device=ious.device)
    gt_inds = gt_inds.where(best_ious >= assigner.min_pos_iou, -1)
    if assigner.gt_max_assign_all:
        return gt_inds[..., None].where(ious == best_ious[..., None], -1).amax(1)
    matched_gt_inds = gt_inds.new_full((len(ious), ious.shape[2]), -1)
    return matched_gt_inds.scatter_reduce_(1, best_prior_inds, gt_inds, 'amax')


def _find_ignored_priors(priors: Tensor, regions: IgnoredRegions, neg_iou_thr: float) -> Tensor:
    """Flag the priors that lie mostly inside a region, or that overlap it too much to be background."""
    ignored_mask = regions.valid_mask.new_zeros(len(regions.bboxes), priors.shape[1])
    for chunk in _iter_chunks(regions.bboxes, priors):
        bboxes = regions.bboxes[:, chunk]
        intersections = compute_intersections(bboxes, priors)
        is_inside = intersections > IGNORE_IOF_THR * compute_areas(priors)[:, None]
        is_match = compute_ious(bboxes, priors, intersections) >= neg_iou_thr
        ignored_mask |= ((is_inside | is_match) & regions.valid_mask[:, chunk, None]).any(1)
    return ignored_mask
