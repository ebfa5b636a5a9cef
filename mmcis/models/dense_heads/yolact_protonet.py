"""YOLACT's mask head, with mmdet's weights and results, and batched losses that are safe under autocast."""

from collections.abc import Sequence

import torch
from mmdet.models import YOLACTProtonet
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from mmcis.models.dense_heads.yolact_growth import grow_semantic_conv
from mmcis.models.task_modules.box_ops import gather_rows
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.models.task_modules.sampling import SamplingResult
from mmcis.registry import MODELS

#: In pixels. The mask loss divides by a box's area, so a thinner box, as a crop may leave, is not learned.
MIN_BBOX_SIZE = 1.0


@MODELS.register_module()
class BatchedYOLACTProtonet(YOLACTProtonet):
    """Takes the arguments of `YOLACTProtonet`."""

    num_classes: int

    def add_classes(self, num_added: int, source: 'BatchedYOLACTProtonet | None' = None) -> None:
        """Grow the semantic branch by untrained channels, or by those of the last classes of `source`."""
        self.num_classes += num_added
        if self.with_seg_branch:
            self.segm_branch.num_classes = self.num_classes
            source_conv = None if source is None else source.segm_branch.segm_conv
            grow_semantic_conv(self.segm_branch.segm_conv, num_added, source_conv)

    def compute_mask_loss(
        self, prototypes: Tensor, coefficients: Tensor, gt: GroundTruthBatch, samples: SamplingResult
    ) -> Tensor:
        """`prototypes` are (B, P, h, w), and `coefficients` are (B, A, P)."""
        size = prototypes.shape[2:]
        num_masks = min(self.max_masks_to_train, coefficients.shape[1])
        if prototypes.is_cpu:
            # Only a CPU reads the true count without a stall. Elsewhere the surplus masks get no weight.
            num_masks = min(num_masks, int(samples.pos_mask.sum(1).max()))
        random_keys = torch.rand(samples.pos_mask.shape, device=prototypes.device)
        anchor_inds = (random_keys + samples.pos_mask).topk(num_masks).indices
        pos_mask, gt_inds = samples.pos_mask.gather(1, anchor_inds), samples.gt_inds.gather(1, anchor_inds)
        logits = coefficients.take_along_dim(anchor_inds[..., None], dim=1) @ prototypes.flatten(2)

        gt_bboxes = gather_rows(gt.bboxes, gt_inds)
        rows, columns = _get_crop_masks(gt_bboxes, gt.input_shape, size)
        areas = (gt_bboxes[..., 2:] - gt_bboxes[..., :2]).clamp(min=MIN_BBOX_SIZE).prod(-1, keepdim=True)
        cell_area = gt.input_shape[0] * gt.input_shape[1] / size.numel()
        weights = (rows * (cell_area / areas) * pos_mask[..., None])[..., None] * columns[..., None, :]
        targets = gather_rows(gt.resize_masks(size).flatten(2), gt_inds).float()
        loss = functional.binary_cross_entropy_with_logits(
            logits, targets, weights.flatten(2), reduction='sum'
        )
        return self.loss_mask_weight * loss / pos_mask.sum().clamp(min=1)

    def compute_semantic_loss(self, logits: Tensor, gt: GroundTruthBatch) -> Tensor:
        """`logits` are the semantic branch's (B, all classes, h, w). The last head's classes train."""
        logits = logits.roll(1, dims=1)[:, -gt.num_outputs :]
        size = logits.shape[2:]
        masks = (gt.resize_masks(size) & (gt.labels >= 0)[..., None, None]).float()
        channels = gt.labels.clamp(min=0)[..., None, None].expand_as(masks)
        targets = masks.new_zeros(logits.shape).scatter_add_(1, channels, masks).clamp_(max=1)
        ignored_mask = _find_ignored_pixels(gt, size)
        weights = None if ignored_mask is None else (~ignored_mask | (targets > 0)).float()
        return self.loss_segm(logits, targets, weights, avg_factor=len(logits) * size.numel())

    def write_masks(
        self,
        detections: InstanceData,
        prototypes: Tensor,
        input_shape: Sequence[int],
        img_shape: Sequence[int],
        indices: Tensor,
        out: Sequence[Tensor],
    ) -> None:
        """Write the masks of one image's detections at `indices` into `out`, from (P, h, w) `prototypes`."""
        size = prototypes.shape[1:]
        rows, columns = _get_crop_masks(detections.bboxes[indices], input_shape, size)
        probs = (detections.coeffs[indices] @ prototypes.flatten(1)).sigmoid().unflatten(1, size)
        probs *= rows[:, :, None] & columns[:, None]
        resize_y, resize_x = (
            _get_resize_matrix(*lengths, probs.device)
            for lengths in zip(size, input_shape, img_shape, out[0].shape, strict=False)
        )
        # Resizing is a matrix product on each side, and only the pixels that a crop reaches can be set.
        extents = (rows.float() @ resize_y > 0, columns.float() @ resize_x > 0, rows, columns)
        bounds = torch.stack([_find_true_range(extent) for extent in extents], 1).tolist()
        for mask, source, ranges in zip(out, probs, bounds, strict=True):
            ys, xs, source_ys, source_xs = (slice(*pair) for pair in ranges)
            resized = resize_y[source_ys, ys].T @ source[source_ys, source_xs] @ resize_x[source_xs, xs]
            mask[ys, xs] = resized > self.test_cfg['mask_thr']


def _get_crop_masks(bboxes: Tensor, input_shape: Sequence[int], size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """Flag the (..., h) rows and (..., w) columns that (..., 4) boxes cover, with a margin of one."""

    def flag_cells(bounds: Tensor, num_pixels: int, num_cells: int) -> Tensor:
        bounds, cells = bounds / num_pixels * num_cells, torch.arange(num_cells, device=bounds.device)
        return (cells >= bounds[..., :1] - 1) & (cells < bounds[..., 1:] + 1)

    return flag_cells(bboxes[..., 1::2], input_shape[0], size[0]), flag_cells(
        bboxes[..., 0::2], input_shape[1], size[1]
    )


def _find_ignored_pixels(gt: GroundTruthBatch, size: Sequence[int]) -> Tensor | None:
    """Flag where a class may be unlabeled, in a shape that broadcasts to (B, classes, *size)."""
    ignored_mask = None if gt.ignored_outputs is None else gt.ignored_outputs[..., None, None]
    if regions := gt.ignored_regions:
        rows, columns = _get_crop_masks(regions.bboxes, gt.input_shape, size)
        in_region = ((rows & regions.valid_mask[..., None]).float().mT @ columns.float() > 0)[:, None]
        ignored_mask = in_region if ignored_mask is None else ignored_mask | in_region
    return ignored_mask


def _get_resize_matrix(
    num_cells: int, padded_length: int, unpadded_length: int, num_pixels: int, device: torch.device
) -> Tensor:
    """Return the (cells, pixels) matrix that resizes one axis of the prototypes and drops the padding."""
    identity = torch.eye(num_cells, device=device)[None]
    resized_length = round(num_pixels * padded_length / unpadded_length)
    return functional.interpolate(identity, resized_length, mode='linear')[0, :, :num_pixels]


def _find_true_range(flags: Tensor) -> Tensor:
    """Return the (N, 2) start and end of the single range of true values in each row."""
    start = flags.byte().argmax(1)
    return torch.stack([start, start + flags.sum(1)], dim=1)
