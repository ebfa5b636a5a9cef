"""The outputs and losses of mmdet's `StandardRoIHead`, for a whole batch at once."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from mmdet.models import BBoxHead, StandardRoIHead
from torch import Tensor

from mmcis.models.layers.tensor_ops import cat_tensors
from mmcis.models.roi_heads.roi_features import RoIFeatures
from mmcis.models.task_modules.assignment import IGNORED, assign_priors
from mmcis.models.task_modules.box_ops import convert_to_rois, encode_bboxes, gather_rows, pad_bboxes
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.models.task_modules.sampling import random_sample


class RoISamples(NamedTuple):
    """The RoIs that a batch trains on, the same number for each image."""

    rois: Tensor  #: (RoIs, 5)
    labels: Tensor  #: (RoIs,), with the number of classes for the background
    weights: Tensor  #: (RoIs,), 0 for padding
    pos_inds: Tensor  #: indices into `rois`
    pos_gt_inds: Tensor  #: for each positive, the index of its object within its image


def sample_rois(head: StandardRoIHead, proposals: list[Tensor], gt: GroundTruthBatch) -> RoISamples:
    bboxes, valid_mask = pad_bboxes(proposals)
    assigned_gt_inds = assign_priors(bboxes, gt, head.bbox_assigner, valid_mask)
    if head.bbox_sampler.add_gt_as_proposals:
        gt_inds = torch.arange(gt.labels.shape[1], device=bboxes.device).where(gt.valid_mask, IGNORED)
        bboxes, assigned_gt_inds = (
            torch.cat([gt.bboxes, bboxes], 1),
            torch.cat([gt_inds, assigned_gt_inds], 1),
        )
    indices, samples = random_sample(assigned_gt_inds, gt.labels, head.bbox_sampler)
    labels = gt.labels.gather(1, samples.gt_inds).where(samples.pos_mask, head.bbox_head.num_classes)
    pos_inds = samples.pos_mask.flatten().nonzero()[:, 0]
    return RoISamples(
        rois=convert_to_rois(list(gather_rows(bboxes, indices))),
        labels=labels.flatten(),
        weights=(samples.pos_mask | samples.neg_mask).flatten().float(),
        pos_inds=pos_inds,
        pos_gt_inds=samples.gt_inds.flatten()[pos_inds],
    )


def select_by_label(outputs: Tensor, labels: Tensor) -> Tensor:
    """Select each RoI's class from (RoIs, classes, ...) outputs. A class-agnostic output has one class."""
    if outputs.shape[1] == 1:
        return outputs[:, 0]
    return outputs[torch.arange(len(labels), device=labels.device), labels]


def _forward_bbox_head(head: BBoxHead, roi_feats: Tensor) -> tuple[Tensor, Tensor]:
    if type(head) is not BBoxHead or not head.with_avg_pool or roi_feats.shape[2:] != head.roi_feat_size:
        return head(roi_feats)
    # The gradient of a sum is a view, whereas average pooling materializes it in the other memory format.
    mean = roi_feats.permute(0, 2, 3, 1).sum((1, 2)) / head.roi_feat_area
    return head.fc_cls(mean), head.fc_reg(mean)


def _select_from_chunks(chunks: Sequence[Tensor], indices: Tensor) -> Tensor:
    """Return `torch.cat(chunks)[indices]`, without a copy of all chunks or a gradient for them."""
    size = len(chunks[0])
    chunk_inds = (
        [indices] if len(chunks) == 1 else [indices[indices // size == n] % size for n in range(len(chunks))]
    )
    # Selecting rows of the channels-last view keeps that memory format.
    rows = [
        chunk.permute(0, 2, 3, 1).index_select(0, inds)
        for chunk, inds in zip(chunks, chunk_inds, strict=True)
        if len(inds) or chunk is chunks[0]
    ]
    return cat_tensors(rows).permute(0, 3, 1, 2)


class RoIOutputs:
    """One forward pass of a RoI head's box branch over (RoIs, 5) `rois`."""

    def __init__(self, features: RoIFeatures, rois: Tensor) -> None:
        self.features, self.head, self.rois = features, features.head, rois
        self.bbox_feats = [features.extract_bbox_feats(chunk) for chunk in features.split_rois(rois)]
        outputs = [_forward_bbox_head(self.head.bbox_head, chunk) for chunk in self.bbox_feats]
        logits, deltas = map(cat_tensors, zip(*outputs, strict=True))
        #: (RoIs, classes + 1), with the background last.
        self.logits = logits.float()
        #: (RoIs, classes, 4)
        self.deltas = deltas.float().unflatten(1, (-1, 4))

    def compute_mask_logits(self, indices: Tensor) -> Tensor:
        """Return the (len(indices), classes, height, width) mask logits at ascending `indices`."""
        if self.head.share_roi_extractor:
            mask_feats = _select_from_chunks(self.bbox_feats, indices)
        else:
            mask_feats = self.features.extract_mask_feats(self.rois[indices])
        return self.head.mask_head(mask_feats).float()

    def compute_losses(
        self, samples: RoISamples, mask_logits: Tensor, gt: GroundTruthBatch, loss_cls: Callable[..., Tensor]
    ) -> dict[str, Tensor]:
        """`self.rois` must begin with `samples.rois`, and `mask_logits` are those of the positives."""
        bbox_head, avg_factor = self.head.bbox_head, samples.weights.sum().clamp(min=1)
        pos_rois, pos_labels = samples.rois[samples.pos_inds], samples.labels[samples.pos_inds]
        logits = gt.merge_ignored_logits(
            self.logits[: len(samples.rois)].unflatten(0, (len(gt.labels), -1)),
            samples.labels.view(len(gt.labels), -1) == bbox_head.num_classes,
        ).flatten(0, 1)
        losses = {'loss_cls': loss_cls(logits, samples.labels, samples.weights, avg_factor=avg_factor)}
        deltas = select_by_label(self.deltas.index_select(0, samples.pos_inds), pos_labels)
        mask_logits = select_by_label(mask_logits, pos_labels)
        if len(pos_rois) == 0:
            # These zeros still reach every parameter. Otherwise other ranks would wait for the gradients.
            return {**losses, 'loss_bbox': deltas.sum(), 'loss_mask': mask_logits.sum()}
        gt_bboxes = gt.bboxes[pos_rois[:, 0].long(), samples.pos_gt_inds]
        bbox_targets = encode_bboxes(bbox_head.bbox_coder, pos_rois[:, 1:], gt_bboxes)
        losses['loss_bbox'] = bbox_head.loss_bbox(deltas, bbox_targets, avg_factor=avg_factor)
        mask_targets = gt.crop_masks(pos_rois, samples.pos_gt_inds, mask_logits.shape[1:])
        losses['loss_mask'] = self.head.mask_head.loss_mask(
            mask_logits[:, None], mask_targets, torch.zeros_like(pos_labels)
        )[0]
        return losses
