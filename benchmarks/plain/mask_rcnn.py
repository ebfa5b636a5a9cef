"""Dynamic Y-KD composed plainly from stock mmdet modules: the reference for speed and results."""

import copy

import torch
from mmdet.models.layers import multiclass_nms
from mmdet.registry import MODELS
from mmdet.structures.bbox import bbox2roi
from mmengine.config import ConfigDict
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData
from torch import nn
from torch.nn import functional as F


def build_stock_mask_rcnn(model_cfg, num_classes):
    """Build mmdet's own MaskRCNN for an mmcis model config."""
    config = ConfigDict(copy.deepcopy(model_cfg))
    for key in ('steps', 'label_map'):
        config.pop(key, None)
    config.type = 'MaskRCNN'
    config.data_preprocessor.pad_mask = True
    config.roi_head.bbox_head.num_classes = config.roi_head.mask_head.num_classes = num_classes
    with DefaultScope.overwrite_default_scope('mmdet'):
        return MODELS.build(config)


class UnbiasedCE(nn.Module):
    def __init__(self, num_old):
        super().__init__()
        self.num_old = num_old

    def forward(self, logits, labels, weights, avg_factor, reduction_override=None):
        log_probs = logits.log_softmax(1)
        background = torch.cat([log_probs[:, : self.num_old], log_probs[:, -1:]], 1).logsumexp(
            1, keepdim=True
        )
        log_probs = torch.cat([log_probs[:, :-1], background], 1)
        return (F.nll_loss(log_probs, labels, reduction='none') * weights).sum() / avg_factor


class PlainYKD(BaseModel):
    """`student` is a stock MaskRCNN; `branches` are earlier ones, of which only the extractors are used."""

    def __init__(self, student, sizes, branches=(), teacher=None, rois=64, candidates=128):
        super().__init__(data_preprocessor=student.data_preprocessor)
        self.student, self.sizes, self.rois, self.candidates = student, sizes, rois, candidates
        self.branches = nn.ModuleList(branches).requires_grad_(False)
        self.teacher = teacher and teacher.requires_grad_(False)
        if teacher:
            student.roi_head.bbox_head.loss_cls = UnbiasedCE(sum(sizes[:-1]))

    @classmethod
    def from_detector(cls, model):
        """Return the plain equivalent of an mmcis Y-KD model, with its weights and its teacher's."""
        model_cfg, sizes = model.get_model_cfg(), [len(step) for step in model.scenario.steps]

        def copy_to_stock(module, num_classes):
            stock = build_stock_mask_rcnn(model_cfg, num_classes)
            stock.load_state_dict(module.state_dict(), strict=False)
            return stock

        branches = [copy_to_stock(branch, 1) for branch in model.branches]
        for branch in branches:
            del branch.rpn_head, branch.roi_head
        student = copy_to_stock(model, sum(sizes))
        student.backbone.frozen_stages = model.backbone.frozen_stages
        if not model.distiller:
            return cls(student, sizes, branches)
        distiller = model.distiller
        teacher = copy_to_stock(distiller, sum(sizes[:-1]))
        del teacher.backbone
        return cls(
            student, sizes, branches, teacher, distiller.num_rois, distiller.proposal_cfg['max_per_img']
        )

    def init_weights(self):
        """The Runner calls this, and must not wipe the last step's weights."""

    def forward(self, inputs, data_samples, mode):
        return self.loss(inputs, data_samples) if mode == 'loss' else self.predict(inputs, data_samples)

    def loss(self, inputs, samples):
        student, teacher = self.student, self.teacher
        if teacher is None:
            return student.loss(inputs, samples)
        metas = [sample.metainfo for sample in samples]
        features = student.extract_feat(inputs)
        rpn = student.rpn_head(features)
        rpn_gt_instances = [
            InstanceData(bboxes=s.gt_instances.bboxes, labels=s.gt_instances.labels * 0) for s in samples
        ]
        losses = student.rpn_head.loss_by_feat(*rpn, rpn_gt_instances, metas)
        proposals = student.rpn_head.predict_by_feat(
            *rpn, batch_img_metas=metas, cfg=student.train_cfg.rpn_proposal
        )
        losses.update(student.roi_head.loss(features, proposals, samples))

        with torch.no_grad():
            teacher_rpn = teacher.rpn_head(features)
            best = ConfigDict(teacher.test_cfg.rpn, max_per_img=self.candidates)
            proposals = teacher.rpn_head.predict_by_feat(*teacher_rpn, batch_img_metas=metas, cfg=best)
            rois = bbox2roi([result.bboxes[torch.randperm(len(result))[: self.rois]] for result in proposals])
            teacher_logits, teacher_deltas, teacher_masks = compute_roi_outputs(
                teacher.roi_head, features, rois
            )
        logits, deltas, masks = compute_roi_outputs(student.roi_head, features, rois)
        num_old = sum(self.sizes[:-1])
        log_probs = logits.log_softmax(1)
        log_probs = torch.cat([log_probs[:, :num_old], log_probs[:, num_old:].logsumexp(1, keepdim=True)], 1)
        logit_gap = flatten_anchors(teacher_rpn[0], 1) - flatten_anchors(rpn[0], 1)
        delta_error = (
            (flatten_anchors(teacher_rpn[1], 4) - flatten_anchors(rpn[1], 4)).square().sum(1, keepdim=True)
        )
        return {
            **losses,
            'loss_kd_cls': -(teacher_logits.softmax(1) * log_probs).sum(1).mean() / (num_old + 1),
            'loss_kd_bbox': 4 * F.mse_loss(deltas[:, : 4 * num_old], teacher_deltas),
            'loss_kd_rpn': logit_gap.relu().square().mean() + (delta_error * (logit_gap > 0.1)).mean(),
            'loss_kd_mask': F.binary_cross_entropy_with_logits(masks[:, :num_old], teacher_masks.sigmoid()),
        }

    def predict(self, inputs, samples):
        backbone, head, cfg = self.student.backbone, self.student.roi_head, self.student.test_cfg.rcnn
        metas = [sample.metainfo for sample in samples]
        trunk = backbone.layer1(backbone.maxpool(backbone.relu(backbone.norm1(backbone.conv1(inputs)))))
        branch_results, start = [], 0
        for branch, size in zip([*self.branches, self.student], self.sizes, strict=True):
            stages = [trunk]
            for name in backbone.res_layers[1:]:
                stages.append(getattr(branch.backbone, name)(stages[-1]))
            features = [stages[index] for index in backbone.out_indices]
            features = branch.neck(features) if branch.with_neck else features
            proposals = self.student.rpn_head.predict(features, samples)
            detections = []
            for raw in head.predict_bbox(features, metas, proposals, rcnn_test_cfg=None):
                boxes, scores = (
                    raw.bboxes[:, 4 * start : 4 * (start + size)],
                    raw.scores[:, start : start + size + 1],
                )
                boxes, labels = multiclass_nms(boxes, scores, cfg.score_thr, cfg.nms, cfg.max_per_img)
                detections.append(
                    InstanceData(bboxes=boxes[:, :4], scores=boxes[:, 4], labels=labels + start)
                )
            branch_results.append(head.predict_mask(features, metas, detections, rescale=True))
            start += size
        for sample, parts in zip(samples, zip(*branch_results, strict=True), strict=True):
            merged = InstanceData.cat(parts)
            sample.pred_instances = merged[merged.scores.argsort(descending=True)[: cfg.max_per_img]]
        return samples


def compute_roi_outputs(head, features, rois):
    boxes = head._bbox_forward(features, rois)
    shared = head.share_roi_extractor
    masks = (
        head.mask_head(boxes['bbox_feats']) if shared else head._mask_forward(features, rois)['mask_preds']
    )
    return boxes['cls_score'], boxes['bbox_pred'], masks


def flatten_anchors(maps, width):
    return torch.cat([level.permute(0, 2, 3, 1).reshape(-1, width) for level in maps])
