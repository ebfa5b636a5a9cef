"""The losses of one training iteration, Mask R-CNN's and a teacher's, from one forward pass of each head."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmcis.models.dense_heads.rpn_outputs import RPNOutputs
from mmcis.models.distillers.mask_rcnn import MaskRCNNDistiller
from mmcis.models.roi_heads.roi_features import RoIFeatures
from mmcis.models.roi_heads.roi_outputs import RoIOutputs, sample_rois
from mmcis.models.task_modules.gt_batch import GroundTruthBatch


def compute_two_stage_losses(
    student: Any,
    feats: Sequence[Tensor],
    gt: GroundTruthBatch,
    distiller: MaskRCNNDistiller | None = None,
    trunk: Tensor | None = None,
) -> dict[str, Tensor]:
    """
    Args:
        student: has an `rpn_head`, a `roi_head` and a `train_cfg`.
        feats: the outputs of its neck.
        trunk: the input of `distiller`'s teacher.
    """
    rpn_outputs = RPNOutputs(student.rpn_head, feats)
    losses = rpn_outputs.compute_losses(gt)
    proposal_cfg = student.train_cfg.get('rpn_proposal', student.rpn_head.test_cfg)
    samples = sample_rois(student.roi_head, rpn_outputs.get_proposals(gt.image_size, proposal_cfg), gt)
    roi_features = RoIFeatures(student.roi_head, feats)
    loss_cls = student.roi_head.bbox_head.loss_cls
    if distiller is None or trunk is None:
        roi_outputs = RoIOutputs(roi_features, samples.rois)
        mask_logits = roi_outputs.compute_mask_logits(samples.pos_inds)
        return losses | roi_outputs.compute_losses(samples, mask_logits, gt, loss_cls)

    teacher_outputs, start = distiller.forward_teacher(trunk, feats, gt), len(samples.rois)
    roi_outputs = RoIOutputs(roi_features, torch.cat([samples.rois, teacher_outputs.selection]))
    end = len(roi_outputs.rois) if 'masks' in distiller.required_outputs else start
    distill_inds = torch.arange(start, end, device=trunk.device)
    all_mask_logits = roi_outputs.compute_mask_logits(torch.cat([samples.pos_inds, distill_inds]))
    mask_logits, distill_mask_logits = all_mask_logits.split([len(samples.pos_inds), len(distill_inds)])
    student_outputs = {
        'features': feats,
        'rpn': rpn_outputs.preds,
        'logits': roi_outputs.logits[start:],
        'deltas': roi_outputs.deltas[start:],
        'masks': distill_mask_logits,
    }
    losses |= roi_outputs.compute_losses(samples, mask_logits, gt, distiller.loss_cls or loss_cls)
    return losses | distiller(student_outputs, teacher_outputs)
