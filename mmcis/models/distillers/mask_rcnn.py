"""A frozen Mask R-CNN teacher, and the losses between it and the student."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models import MaskRCNN
from torch import Tensor

from mmcis.models.dense_heads.rpn_outputs import RPNOutputs
from mmcis.models.distillers.base import BaseDistiller, TeacherOutputs
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.models.layers.resnet_stages import Branch
from mmcis.models.roi_heads.roi_features import RoIFeatures
from mmcis.models.roi_heads.roi_outputs import RoIOutputs
from mmcis.models.task_modules.box_ops import convert_to_rois
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS


class MaskRCNNDistiller(BaseDistiller):
    """The teacher's classes are the student's first ones. A loss reads one of these outputs:

    ========== ============================================================
    `features` a (images, channels, height, width) map for each level
    `rpn`      (images, anchors, 5): the objectness logit, then four deltas
    `logits`   (RoIs, classes + 1), with the background last
    `deltas`   (RoIs, classes, 4)
    `masks`    (RoIs, classes, height, width) logits
    ========== ============================================================

    Args:
        detector: the model to copy as the teacher.
        loss_cls: replaces the student's RoI classification loss. It is also given `old_classes`.
        shared_features: the teacher is only a head, and reads the student's feature maps (the "Y").
        num_rois, num_proposals: in each image, `num_rois` of the teacher's best `num_proposals` are sampled.
    """

    OUTPUTS = ('features', 'rpn', 'logits', 'deltas', 'masks')

    def __init__(
        self,
        detector: MaskRCNN,
        *,
        losses: Mapping[str, Mapping[str, Any] | None],
        loss_cls: Mapping[str, Any] | None,
        shared_features: bool,
        num_rois: int,
        num_proposals: int,
    ) -> None:
        super().__init__(losses)
        neck = getattr(detector, 'neck', None)
        self.branch = None if shared_features else build_inference_copy(Branch(detector.backbone, neck))
        self.rpn_head = copy.deepcopy(detector.rpn_head).requires_grad_(False).eval()
        self.roi_head = build_inference_copy(detector.roi_head)
        default_args = {'old_classes': self.roi_head.bbox_head.num_classes}
        self.loss_cls = MODELS.build(loss_cls, default_args=default_args) if loss_cls else None
        self.proposal_cfg = {**self.rpn_head.test_cfg, 'max_per_img': num_proposals}
        self.num_rois = num_rois

    @torch.no_grad()
    def forward_teacher(
        self, trunk: Tensor, student_feats: Sequence[Tensor], gt: GroundTruthBatch
    ) -> TeacherOutputs:
        """The selection is the (RoIs, 5) RoIs on which the heads are compared."""
        feats = student_feats if self.branch is None else self.branch(trunk)
        rpn_outputs = RPNOutputs(self.rpn_head, feats)
        proposals = rpn_outputs.get_proposals(gt.image_size, self.proposal_cfg)
        rois = convert_to_rois(
            [
                bboxes[torch.randperm(len(bboxes), device=trunk.device)[: self.num_rois]]
                for bboxes in proposals
            ]
        )
        roi_outputs = RoIOutputs(RoIFeatures(self.roi_head, feats), rois)
        outputs = {
            'features': feats,
            'rpn': rpn_outputs.preds,
            'logits': roi_outputs.logits,
            'deltas': roi_outputs.deltas,
        }
        if 'masks' in self.required_outputs:
            outputs['masks'] = roi_outputs.compute_mask_logits(torch.arange(len(rois), device=rois.device))
        return TeacherOutputs(rois, {'former': outputs})

    def forward(
        self, student_outputs: Mapping[str, Any], teacher_outputs: TeacherOutputs
    ) -> dict[str, Tensor]:
        losses = {}
        for name, output in self.reads.items():
            student, teacher = student_outputs[output], teacher_outputs.outputs['former'][output]
            # A mean over no RoIs would be NaN. An empty sum is zero, and still reaches the parameters.
            losses[f'loss_kd_{name}'] = self.losses[name](student, teacher) if len(student) else student.sum()
        return losses
