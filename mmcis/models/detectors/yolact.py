"""YOLACT with one prediction head, or one for each step."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch
from mmdet.models import YOLACT
from mmdet.structures import SampleList
from mmengine import ConfigDict
from mmengine.structures import InstanceData
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmcis.models.dense_heads.yolact_head import BatchedYOLACTHead
from mmcis.models.dense_heads.yolact_outputs import YOLACTOutputs
from mmcis.models.dense_heads.yolact_protonet import MIN_BBOX_SIZE, BatchedYOLACTProtonet
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.distillers.multi_teacher import MultiTeacherDistiller
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.packed_feature_map import PackedFeatureMap
from mmcis.models.layers.resnet_stages import (
    extract_resnet_features,
    forward_neck,
    forward_stages,
    get_trunk_modules,
    is_resnet,
)
from mmcis.models.layers.tensor_ops import get_constant
from mmcis.models.task_modules.candidates import Candidates, rescale_bboxes
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS
from mmcis.structures.label_map import UNMAPPED, LabelMap
from mmcis.utils.errors import InputError


@MODELS.register_module()
class IncrementalYOLACT(BaseIncrementalDetector, YOLACT):
    """Its predictors are heads, each with its own softmax and NMS, on one backbone, neck and protonet.

    Only the last head learns from the ground truth. With one head, the state dict is that of `YOLACT`.

    Args:
        steps, label_map: see `LabelMap`.
        kwargs: those of mmdet's `YOLACT` except `num_classes`.
    """

    bbox_head: BatchedYOLACTHead
    mask_head: BatchedYOLACTProtonet
    test_cfg: Mapping[str, Any]
    distiller: MultiTeacherDistiller | None

    def __init__(
        self,
        *,
        steps: Sequence[Sequence[str]],
        label_map: Sequence[Sequence[str | None]] | None = None,
        **kwargs: Any,
    ) -> None:
        labels, cfg = LabelMap.from_cfg(steps, label_map), ConfigDict(copy.deepcopy(kwargs))
        for key, mmdet_type in (('bbox_head', 'YOLACTHead'), ('mask_head', 'YOLACTProtonet')):
            if cfg[key].type.removeprefix('mmdet.') != mmdet_type:
                raise InputError(f'`model.{key}` must be a {mmdet_type}, not a {cfg[key].type}.')
            cfg[key].pop('_scope_', None)
            cfg[key].type = f'mmcis.Batched{mmdet_type}'
        head_sizes = list(map(len, labels.predictors))
        cfg.bbox_head.num_classes = head_sizes[0]
        # An expert has no head for the old classes, but keeps their semantic channels.
        cfg.mask_head.num_classes = max(sum(head_sizes), len(labels.scenario.classes))
        super().__init__(**cfg)
        self.later_heads = nn.ModuleList(
            MODELS.build({**cfg.bbox_head, 'num_classes': size}) for size in head_sizes[1:]
        )
        self._finish_init(labels, kwargs)

    @property
    def heads(self) -> list[BatchedYOLACTHead]:
        return [self.bbox_head, *self.later_heads]

    @property
    def max_detections(self) -> int:
        return self.test_cfg['max_per_img']

    def add_classes(self, names: Sequence[str]) -> None:
        self.heads[-1].resize_classifier(num_kept=self.heads[-1].num_classes, num_added=len(names))
        self.mask_head.add_classes(len(names))
        self._begin_step(self.label_map.add_step(names))

    def add_head(
        self, names: Sequence[str], *, source: IncrementalYOLACT | None = None, train_old_heads: bool = False
    ) -> None:
        self.later_heads.append(
            self.build_head(len(names)) if source is None else copy.deepcopy(source.bbox_head)
        )
        self.mask_head.add_classes(len(names), None if source is None else source.mask_head)
        self._begin_step(self.label_map.add_predictor().add_step(names), train_old_heads)

    def build_head(self, num_classes: int) -> BatchedYOLACTHead:
        """Return a copy of the first head, which has seen the most data, with untrained classes."""
        head = copy.deepcopy(self.bbox_head).requires_grad_()
        head.resize_classifier(num_kept=0, num_added=num_classes)
        return head

    def _begin_step(self, label_map: LabelMap, train_old_heads: bool = False) -> None:
        self.label_map = label_map
        for head in self.heads:
            head.requires_grad_(train_old_heads or head is self.heads[-1])
        self.train(self.training)

    def train(self, mode: bool = True) -> IncrementalYOLACT:
        super().train(mode)
        if len(self.scenario) > 1:
            # The new data's statistics would change the old classes' predictions, whatever the losses.
            for module in self.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()
        return self

    def get_trunk_modules(self) -> nn.ModuleList:
        """Return the modules that compute `BackboneFeatures.trunk`."""
        return get_trunk_modules(self.backbone) if self._has_frozen_trunk else nn.ModuleList()

    @property
    def _has_frozen_trunk(self) -> bool:
        return is_resnet(self.backbone) and self.backbone.frozen_stages >= 1

    def extract_backbone_features(self, inputs: Tensor) -> BackboneFeatures:
        if self._has_frozen_trunk:
            return extract_resnet_features(self.backbone, inputs)
        return BackboneFeatures(inputs, inputs, lambda: self._forward_stages(inputs))

    def _forward_stages(self, trunk: Tensor) -> Sequence[Tensor]:
        if self._has_frozen_trunk:
            return forward_stages(self.backbone, trunk)
        if is_resnet(self.backbone):
            return extract_resnet_features(self.backbone, trunk).stages
        return self.backbone(trunk.contiguous(memory_format=torch.channels_last))

    def _forward_neck(self, stages: Sequence[Tensor]) -> Sequence[Tensor]:
        out_indices = self.backbone.out_indices if is_resnet(self.backbone) else range(len(stages))
        return forward_neck(self.neck, stages, out_indices)

    def forward_from_trunk(self, trunk: Tensor) -> Sequence[Tensor]:
        """Return the neck's outputs, given the trunk output of this model or of one with the same trunk."""
        return self._forward_neck(self._forward_stages(trunk))

    def forward_heads(self, feats: Sequence[Tensor], head_inds: Sequence[int]) -> YOLACTOutputs:
        packed, heads = PackedFeatureMap(feats), self.heads
        prototypes = self.mask_head.protonet(feats[0]).float()
        return YOLACTOutputs(
            prototypes, [heads[index].forward_packed(packed) for index in head_inds], packed.featmap_sizes
        )

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        gt = GroundTruthBatch(
            batch_data_samples, self.label_map, self.label_map.predictors[-1], self.scenario.steps[-1]
        )
        gt.labels.masked_fill_((gt.bboxes[..., 2:] - gt.bboxes[..., :2]).amin(-1) < MIN_BBOX_SIZE, UNMAPPED)
        features = self.extract_backbone_features(batch_inputs)
        feats = self._forward_neck(features.stages)
        if self.distiller is None:
            return self._compute_gt_losses(feats, self.forward_heads(feats, [-1]), gt)
        teacher_outputs = self.distiller.forward_teacher(features.trunk, feats, gt)
        outputs = self.forward_heads(feats, [*teacher_outputs.selection, -1])
        gt_losses = self._compute_gt_losses(feats, outputs, gt)
        losses = {name: self.distiller.ground_truth_weight * loss for name, loss in gt_losses.items()}
        # Distributed training needs a gradient, if only a zero, for every trainable parameter.
        unused_heads = [
            head for index, head in enumerate(self.heads[:-1]) if index not in teacher_outputs.selection
        ]
        if unused := [
            param.sum() for head in unused_heads for param in head.parameters() if param.requires_grad
        ]:
            losses['loss_cls'] = losses['loss_cls'] + 0 * torch.stack(unused).sum()
        return losses | self.distiller(outputs, teacher_outputs)

    def _compute_gt_losses(
        self, feats: Sequence[Tensor], outputs: YOLACTOutputs, gt: GroundTruthBatch
    ) -> dict[str, Tensor]:
        mask_head, head_outputs = self.mask_head, outputs.heads[-1]
        semantic_logits = mask_head.segm_branch(feats[0]) if mask_head.with_seg_branch else None
        with torch.autocast(gt.device.type, enabled=False):
            losses, samples = self.heads[-1].compute_losses(head_outputs, outputs.featmap_sizes, gt)
            losses['loss_mask'] = mask_head.compute_mask_loss(
                outputs.prototypes, head_outputs.coefficients, gt, samples
            )
            if semantic_logits is not None:
                losses['loss_segm'] = mask_head.compute_semantic_loss(semantic_logits.float(), gt)
        return losses

    def detect(
        self, features: BackboneFeatures, samples: SampleList, rescale: bool
    ) -> list[list[Candidates]]:
        outputs = self.forward_heads(self._forward_neck(features.stages), range(len(self.heads)))
        results = []
        with torch.autocast(features.inputs.device.type, enabled=False):
            for index, sample in enumerate(samples):
                detections = self._detect_image(outputs, index, sample.img_shape)
                shapes = features.inputs.shape[2:], sample.img_shape
                write_masks = partial(
                    self.mask_head.write_masks, detections, outputs.prototypes[index], *shapes
                )
                bboxes = rescale_bboxes(detections.bboxes, sample, rescale)
                results.append([Candidates(bboxes, detections.scores, detections.labels, write_masks)])
        return results

    def _detect_image(
        self, outputs: YOLACTOutputs, image_index: int, img_shape: tuple[int, int]
    ) -> InstanceData:
        results = []
        for head, head_outputs, names in zip(
            self.heads, outputs.heads, self.label_map.predictors, strict=True
        ):
            detections = head.detect(head_outputs, outputs.featmap_sizes, image_index, img_shape)
            labels = get_constant(self.label_map.get_labels(names), detections.labels.device)
            detections.labels = labels[detections.labels]
            results.append(detections)
        return InstanceData.cat(results)

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList | None = None) -> tuple[Any, ...]:
        """Return the prototypes, and the outputs of every head."""
        feats = self._forward_neck(self.extract_backbone_features(batch_inputs).stages)
        return self.forward_heads(feats, range(len(self.heads)))[:2]
