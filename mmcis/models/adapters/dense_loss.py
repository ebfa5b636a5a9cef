"""The targets and the losses of a `DenseAdapter`, for one image."""

from typing import NamedTuple

import torch
from mmdet.structures.bbox import bbox_overlaps
from torch import Tensor
from torch.nn import functional

from mmcis.models.adapters.dense_network import DenseOutputs
from mmcis.models.adapters.resampling import crop_or_pad
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.structures.label_map import UNMAPPED

#: An object of fewer cells gets a larger weight in the class loss.
SMALL_OBJECT_CELLS = 64
MIN_POSITIVE_CELLS = 16
#: The standard deviation of the Gaussian around an object's centroid, as a fraction of its box.
CENTER_SIGMA = 0.25
NUM_MASK_ROIS, MAX_ROIS_PER_OBJECT, ROI_JITTER = 6, 3, 0.05
CLASS_LOSS_WEIGHT, BBOX_LOSS_WEIGHT, MASK_LOSS_WEIGHT = 2.0, 2.0, 3.0


class DenseTargets(NamedTuple):
    """The objects of the adapter's own classes in one image."""

    gt_inds: Tensor  #: (objects,), into the image's row of the `GroundTruthBatch`
    bboxes: Tensor
    labels: Tensor
    #: (objects, cells), the fraction of each cell that the mask covers, relative to the object's largest.
    coverage: Tensor
    #: (objects, cells), `coverage` times a Gaussian around the centroid, with a maximum of 1.
    centerness: Tensor
    #: (classes, cells), 0 where a cell may hold an unlabeled object of the class.
    background_weights: Tensor


@torch.no_grad()
def build_targets(
    gt: GroundTruthBatch, index: int, outputs: DenseOutputs, extent: tuple[int, int]
) -> DenseTargets:
    gt_inds = (gt.labels[index] != UNMAPPED).nonzero()[:, 0]
    bboxes, points, grid = gt.bboxes[index, gt_inds], outputs.points, outputs.class_logits.shape[1:]
    chunks = [
        functional.adaptive_avg_pool2d(crop_or_pad(masks, extent), (grid[0], grid[1])).flatten(1)
        for _, masks in gt.iter_masks(index * gt.labels.shape[1] + gt_inds.cpu().numpy())
    ]
    coverage = _normalize_by_max(torch.cat([points.new_zeros(0, len(points)), *chunks]))
    centroids = (coverage[..., None] * points).sum(1) / coverage.sum(1, keepdim=True).clamp(min=1)
    sigmas = (bboxes[:, 2:] - bboxes[:, :2]).maximum(2 * outputs.cell_size) * CENTER_SIGMA
    gaussians = (-((points - centroids[:, None]) / sigmas[:, None]).square().sum(-1) / 2).exp()

    background_weights = points.new_ones(gt.num_outputs, len(points))
    if gt.ignored_regions is not None:
        regions = gt.ignored_regions.bboxes[index, gt.ignored_regions.valid_mask[index], None]
        margin = outputs.cell_size / 2
        is_inside = ((points + margin > regions[..., :2]) & (points - margin < regions[..., 2:])).all(-1)
        background_weights *= ~is_inside.any(0)
    if gt.ignored_outputs is not None:
        background_weights *= ~gt.ignored_outputs[index, :, None]
    centerness = _normalize_by_max(gaussians * coverage)
    return DenseTargets(gt_inds, bboxes, gt.labels[index, gt_inds], coverage, centerness, background_weights)


def compute_class_losses(outputs: DenseOutputs, targets: DenseTargets) -> dict[str, Tensor]:
    """Supervise the class logits as a semantic segmentation: quality focal loss, and Dice loss."""
    logits, labels, coverage = outputs.class_logits.flatten(1), targets.labels, targets.coverage
    target = torch.zeros_like(logits).index_add_(0, labels, coverage).clamp_(max=1)
    boosts = (SMALL_OBJECT_CELLS / coverage.sum(1, keepdim=True).clamp(min=1)).clamp(min=1).sqrt() - 1
    is_trusted = targets.background_weights.maximum(target > 0)
    weights = is_trusted.index_add(0, labels, coverage * boosts)
    probabilities = logits.sigmoid() * is_trusted
    cross_entropy = functional.binary_cross_entropy_with_logits(logits, target, reduction='none')
    focal_loss = (cross_entropy * (probabilities - target).square() * weights).sum()
    dice = (2 * (probabilities * target).sum(1) + 1) / ((probabilities.square() + target.square()).sum(1) + 1)
    is_present = target.amax(1) > 0
    return {
        'loss_cls': CLASS_LOSS_WEIGHT * focal_loss / (target * weights).sum().clamp(min=MIN_POSITIVE_CELLS),
        'loss_dice': ((1 - dice) * is_present).sum() / is_present.sum().clamp(min=1),
    }


def compute_bbox_losses(outputs: DenseOutputs, targets: DenseTargets) -> dict[str, Tensor]:
    """Every cell of a mask regresses its object's box, and predicts its own centerness and IoU."""
    if not len(targets.labels):
        return {'loss_bbox': outputs.bboxes.sum() * 0, 'loss_quality': outputs.quality_logits.sum() * 0}
    # Each object has a total weight of 1, so a cell that two objects share goes to the smaller.
    weights, matched_inds = _normalize_by_sum(targets.centerness).max(0)
    matched_bboxes = targets.bboxes[matched_inds]
    gious = bbox_overlaps(outputs.bboxes, matched_bboxes, 'giou', is_aligned=True)
    ious = bbox_overlaps(outputs.bboxes.detach(), matched_bboxes, is_aligned=True)
    quality = ious * targets.centerness.gather(0, matched_inds[None])[0].sqrt()
    # The dilation gives the cells just outside a mask the target 0.
    quality_weights = _normalize_by_sum(targets.coverage).amax(0).view_as(outputs.class_logits[:1])
    quality_weights = functional.max_pool2d(quality_weights, 3, stride=1, padding=1).flatten()
    cross_entropy = functional.binary_cross_entropy_with_logits(
        outputs.quality_logits, quality, reduction='none'
    )
    return {
        'loss_bbox': BBOX_LOSS_WEIGHT * ((1 - gious) * _normalize_by_sum(weights)).sum(),
        'loss_quality': (cross_entropy * _normalize_by_sum(quality_weights)).sum(),
    }


@torch.no_grad()
def sample_mask_bboxes(outputs: DenseOutputs, targets: DenseTargets) -> tuple[Tensor, Tensor]:
    """Return jittered boxes that central cells predict, and the indices of their objects in `targets`."""
    object_inds = torch.randperm(len(targets.labels), device=targets.labels.device)
    object_inds = object_inds.repeat(MAX_ROIS_PER_OBJECT)[:NUM_MASK_ROIS]
    cell_inds = torch.multinomial(targets.centerness[object_inds] + 1e-9, 1)[:, 0]
    predicted, expected = outputs.bboxes[cell_inds], targets.bboxes[object_inds]
    bboxes = predicted.where(bbox_overlaps(predicted, expected, is_aligned=True)[:, None] > 0.5, expected)
    sizes = (expected[:, 2:] - expected[:, :2]).repeat(1, 2)
    return bboxes + torch.randn_like(bboxes).clamp(-2, 2) * ROI_JITTER * sizes, object_inds


def _normalize_by_max(values: Tensor) -> Tensor:
    return values / values.amax(-1, keepdim=True).clamp(min=1e-12)


def _normalize_by_sum(values: Tensor) -> Tensor:
    return values / values.sum(-1, keepdim=True).clamp(min=1e-12)
