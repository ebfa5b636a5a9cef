"""YOLACT's prediction head, with mmdet's weights and results, computed for all levels and images at once."""

from typing import Any

import torch
from mmdet.models import YOLACTHead
from mmdet.models.layers import fast_nms
from mmdet.models.task_modules import DeltaXYWHBBoxCoder, MaxIoUAssigner
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from mmcis.models.dense_heads.yolact_growth import grow_classifier
from mmcis.models.dense_heads.yolact_outputs import HeadOutputs
from mmcis.models.layers.packed_feature_map import FeatmapSizes, PackedFeatureMap
from mmcis.models.task_modules.anchors import Anchors, get_anchors
from mmcis.models.task_modules.assignment import assign_priors
from mmcis.models.task_modules.box_ops import encode_bboxes, gather_rows
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.models.task_modules.sampling import SamplingResult, sample_all
from mmcis.registry import MODELS
from mmcis.utils.errors import InputError


@MODELS.register_module()
class BatchedYOLACTHead(YOLACTHead):
    """Takes the arguments of `YOLACTHead`."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        requirements = {
            '`use_ohem=True`': self.use_ohem,
            'a softmax `loss_cls`': not self.use_sigmoid_cls,
            'no `norm_cfg`': self.norm_cfg is None,
            'a `DeltaXYWHBBoxCoder`': type(self.bbox_coder) is DeltaXYWHBBoxCoder,
            '`reg_decoded_bbox=False`': not self.reg_decoded_bbox,
        }
        if cfg := self.train_cfg:
            is_standard = type(self.assigner) is MaxIoUAssigner and self.assigner.ignore_iof_thr <= 0
            requirements |= {
                'a `MaxIoUAssigner` without `ignore_iof_thr`': is_standard,
                '`allowed_border=-1`': cfg.get('allowed_border', -1) < 0,
                '`pos_weight=-1`': cfg.get('pos_weight', -1) <= 0,
            }
        if unmet := [requirement for requirement, is_met in requirements.items() if not is_met]:
            raise InputError(f"YOLACT's `bbox_head` needs {' and '.join(unmet)}, as in mmdet's own configs.")

    def resize_classifier(self, *, num_kept: int, num_added: int) -> None:
        """Keep the first `num_kept` classes and the background, and add `num_added` classes between them."""
        grow_classifier(
            self.conv_cls, num_anchors=self.num_base_priors, num_kept=num_kept, num_added=num_added
        )
        self.num_classes = num_kept + num_added
        self.cls_out_channels = self.num_classes + 1

    def forward_packed(self, packed: PackedFeatureMap) -> HeadOutputs:
        hidden = packed.features
        for conv in self.head_convs:
            hidden = conv(hidden) * packed.valid_mask
        convs = (self.conv_cls, self.conv_reg, self.conv_coeff)
        weight, bias = torch.cat([conv.weight for conv in convs]), torch.cat([conv.bias for conv in convs])
        outputs = packed.unpack(functional.conv2d(hidden, weight, bias, padding=1)).float()
        logits, deltas, coefficients = (
            output.reshape(len(outputs), -1, output.shape[2] // self.num_base_priors)
            for output in outputs.split([conv.out_channels for conv in convs], dim=2)
        )
        return HeadOutputs(logits, deltas, coefficients.tanh())

    def get_flat_anchors(self, featmap_sizes: FeatmapSizes) -> Anchors:
        return get_anchors(self.prior_generator, featmap_sizes, self.conv_cls.weight.device)

    def compute_losses(
        self, outputs: HeadOutputs, featmap_sizes: FeatmapSizes, gt: GroundTruthBatch
    ) -> tuple[dict[str, Tensor], SamplingResult]:
        anchors = self.get_flat_anchors(featmap_sizes).bboxes
        gt_inds, pos_mask, neg_mask = samples = sample_all(
            assign_priors(anchors[None], gt, self.assigner), gt.labels
        )
        # An image without a positive counts as having one. mmdet trains on all of its anchors instead, which
        # makes the loss spike.
        num_positives = pos_mask.sum(1, keepdim=True).clamp(min=1)

        labels = gt.labels.gather(1, gt_inds).where(pos_mask, self.num_classes)
        logits = gt.merge_ignored_logits(outputs.logits, ~pos_mask)
        cls_losses = self.loss_cls(logits.flatten(0, 1), labels.flatten(), reduction_override='none').view_as(
            labels
        )
        order = (cls_losses.detach() * neg_mask).argsort(dim=1, descending=True)
        max_negatives = self.train_cfg['neg_pos_ratio'] * num_positives
        is_within_limit = torch.arange(len(anchors), device=order.device) < max_negatives
        hard_neg_mask = torch.empty_like(is_within_limit).scatter_(1, order, is_within_limit) & neg_mask

        gt_bboxes = gather_rows(gt.bboxes, gt_inds).where(pos_mask[..., None], anchors)
        targets = encode_bboxes(self.bbox_coder, anchors, gt_bboxes)
        bbox_losses = self.loss_bbox(outputs.deltas, targets, reduction_override='none').sum(2)
        avg_factor = num_positives.sum()
        return {
            'loss_cls': (cls_losses * (pos_mask | hard_neg_mask)).sum() / avg_factor,
            'loss_bbox': (bbox_losses * pos_mask).sum() / avg_factor,
        }, samples

    def detect(
        self, outputs: HeadOutputs, featmap_sizes: FeatmapSizes, image_index: int, img_shape: tuple[int, int]
    ) -> InstanceData:
        """Return one image's `bboxes`, `scores`, `labels` and `coeffs` after NMS, clipped to `img_shape`."""
        cfg, anchors = self.test_cfg, self.get_flat_anchors(featmap_sizes)
        scores = outputs.logits[image_index].softmax(1)
        max_scores = scores[:, :-1].amax(1)
        # An anchor below the threshold is never kept, and suppresses none above it.
        keep = (max_scores > cfg['score_thr']).nonzero()[:, 0]
        if 0 < cfg.get('nms_pre', -1) < len(keep):
            for level in max_scores.split(anchors.num_per_level):
                level[level.argsort(descending=True)[cfg['nms_pre'] :]] = -1
            keep = keep[max_scores[keep] >= 0]
        scores, coeffs = scores[keep], outputs.coefficients[image_index, keep]
        bboxes = self.bbox_coder.decode(anchors.bboxes[keep], outputs.deltas[image_index, keep], img_shape)
        if not len(keep):
            return InstanceData(bboxes=bboxes, scores=scores[:, 0], labels=keep, coeffs=coeffs)
        # Fast NMS holds a matrix of `top_k` x `top_k` for each class, so it gets only the likely classes.
        columns = (scores > cfg['score_thr']).any(0).index_fill_(0, keep.new_tensor(self.num_classes), True)
        detections, labels, coeffs = fast_nms(
            bboxes,
            scores[:, columns],
            coeffs,
            cfg['score_thr'],
            cfg['iou_thr'],
            cfg['top_k'],
            cfg['max_per_img'],
        )
        labels = columns.nonzero()[labels, 0]
        return InstanceData(bboxes=detections[:, :4], scores=detections[:, 4], labels=labels, coeffs=coeffs)
