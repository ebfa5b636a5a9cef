"""The loss and the proposals of mmdet's `RPNHead`, for a whole batch at once."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import RPNHead
from torch import Tensor

from mmcis.models.task_modules.anchors import get_anchors
from mmcis.models.task_modules.assignment import assign_priors
from mmcis.models.task_modules.box_ops import decode_bboxes, encode_bboxes, gather_rows, select_with_nms
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.models.task_modules.sampling import random_sample


class RPNOutputs:
    """One forward pass of an RPN head over a batch's feature maps."""

    def __init__(self, head: RPNHead, feats: Sequence[Tensor]) -> None:
        self.head = head
        featmap_sizes = tuple((level.shape[2], level.shape[3]) for level in feats)
        self.anchors = get_anchors(head.prior_generator, featmap_sizes, feats[0].device)
        logits, deltas = (
            torch.cat([level.permute(0, 2, 3, 1).flatten(1) for level in maps], 1) for maps in head(feats)
        )
        #: (images, anchors, 5): the objectness logit, then the box deltas.
        self.preds = torch.cat([logits[..., None], deltas.unflatten(1, (-1, 4))], dim=2).float()

    def compute_losses(self, gt: GroundTruthBatch) -> dict[str, Tensor]:
        head, anchors = self.head, self.anchors
        valid_mask = (anchors.origins < gt.padded_size).all(-1)
        if (border := head.train_cfg.get('allowed_border', -1)) >= 0:
            low, high = anchors.bboxes.chunk(2, dim=-1)
            valid_mask &= ((low >= -border) & (high < gt.image_size + border)).all(-1)
        assigned_gt_inds = assign_priors(anchors.bboxes[None], gt, head.assigner, valid_mask)
        anchor_inds, samples = random_sample(assigned_gt_inds, gt.labels, head.sampler)

        logits, deltas = gather_rows(self.preds, anchor_inds).split([1, 4], dim=-1)
        pos_mask, neg_mask = samples.pos_mask[..., None], samples.neg_mask[..., None]
        gt_bboxes = gather_rows(gt.bboxes, samples.gt_inds)
        targets = encode_bboxes(head.bbox_coder, anchors.bboxes[anchor_inds], gt_bboxes).where(pos_mask, 0)
        avg_factor = (pos_mask.sum(1).clamp(min=1) + neg_mask.sum(1).clamp(min=1)).sum()
        return {
            'loss_rpn_cls': head.loss_cls(
                logits, pos_mask.float(), pos_mask | neg_mask, avg_factor=avg_factor
            ),
            'loss_rpn_bbox': head.loss_bbox(deltas * pos_mask, targets, avg_factor=avg_factor),
        }

    @torch.no_grad()
    def get_proposals(self, image_size: Tensor, cfg: Mapping[str, Any]) -> list[Tensor]:
        """Return each image's (n, 4) proposals, best first."""
        level_inds, start, nms_pre = [], 0, cfg.get('nms_pre', -1)
        for level in self.preds[..., 0].split(self.anchors.num_per_level, dim=1):
            num_anchors = level.shape[1]
            level_inds.append(
                level.topk(min(nms_pre, num_anchors) if nms_pre > 0 else num_anchors)[1] + start
            )
            start += num_anchors
        indices = torch.cat(level_inds, dim=1)
        logits, deltas = gather_rows(self.preds, indices).split([1, 4], dim=-1)
        bboxes = decode_bboxes(self.head.bbox_coder, self.anchors.bboxes[indices], deltas, image_size)
        valid_mask = (bboxes[..., 2:] - bboxes[..., :2] > cfg.get('min_bbox_size', -1)).all(-1)
        scores = logits[..., 0].sigmoid()
        if cfg.get('min_objectness'):
            valid_mask &= scores >= cfg['min_objectness']
        groups = (
            torch.zeros_like(indices) if cfg['nms'].get('class_agnostic') else self.anchors.levels[indices]
        )
        return [
            bboxes[
                index, select_with_nms(bboxes[index], scores[index], groups[index], cfg, valid_mask[index])
            ]
            for index in range(len(bboxes))
        ]
