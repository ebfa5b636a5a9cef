"""Mask R-CNN with a head that grows, and optionally a frozen branch for each earlier step."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from mmdet.models import MaskRCNN, ResNet, RPNHead, StandardRoIHead
from mmdet.structures import SampleList
from mmengine.config import ConfigDict
from torch import Tensor, nn

from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.distillers.mask_rcnn import MaskRCNNDistiller
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.resnet_stages import Branch, extract_resnet_features, forward_neck
from mmcis.models.roi_heads.class_layers import get_common_rows, grow_class_layers
from mmcis.models.roi_heads.multi_branch_predictor import MultiBranchPredictor
from mmcis.models.roi_heads.requirements import check_backbone, check_heads
from mmcis.models.roi_heads.two_stage_loss import compute_two_stage_losses
from mmcis.models.task_modules.box_ops import convert_to_rois
from mmcis.models.task_modules.candidates import Candidates
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS
from mmcis.structures.label_map import UNMAPPED, LabelMap
from mmcis.utils.errors import InputError


@MODELS.register_module()
class IncrementalMaskRCNN(BaseIncrementalDetector, MaskRCNN):
    """mmdet's Mask R-CNN, under mmdet's parameter names.

    Its predictors are the frozen `branches`, and last its own `backbone` and `neck`. All use one head, so an
    output is a row of that head.

    Args:
        steps, label_map: see `LabelMap`.
        kwargs: those of mmdet's `MaskRCNN` except `num_classes`. `test_cfg.branch` may be the index of one
            branch (0 is the oldest, -1 the latest), which then predicts all classes alone.
    """

    backbone: ResNet
    rpn_head: RPNHead
    roi_head: StandardRoIHead
    test_cfg: ConfigDict
    distiller: MaskRCNNDistiller | None

    def __init__(
        self,
        *,
        steps: Sequence[Sequence[str]],
        label_map: Sequence[Sequence[str | None]] | None = None,
        **kwargs: Any,
    ) -> None:
        labels, cfg = LabelMap.from_cfg(steps, label_map), ConfigDict(copy.deepcopy(kwargs))
        cfg.roi_head.bbox_head.num_classes = cfg.roi_head.mask_head.num_classes = len(labels.predictors[-1])
        super().__init__(**cfg)
        check_backbone(self.backbone)
        check_heads(self.rpn_head, self.roi_head)
        self.branches = nn.ModuleList(Branch(self.backbone, self._neck) for _ in labels.predictors[:-1])
        self._finish_init(labels, kwargs)

    @property
    def max_detections(self) -> int:
        return self.test_cfg.rcnn.max_per_img

    @property
    def _neck(self) -> nn.Module | None:
        return self.neck if self.with_neck else None

    def freeze_trunk(self) -> None:
        self.backbone.frozen_stages = max(self.backbone.frozen_stages, 1)
        self.backbone.train(self.backbone.training)

    def add_branch(self) -> None:
        self.branches.append(Branch(self.backbone, self._neck))
        self.label_map = self.label_map.add_predictor([None] * self.roi_head.bbox_head.num_classes)

    def add_classes(self, names: Sequence[str]) -> None:
        # Branches and teachers share the trunk, so it trains in the base step at most.
        self.freeze_trunk()
        grow_class_layers(self.roi_head, len(names))
        self.label_map = self.label_map.add_step(names)

    @torch.no_grad()
    def average_head(self, earlier_weights: Mapping[str, Tensor], weight: float) -> None:
        for name, tensor in self.state_dict().items():
            if name.startswith(('rpn_head.', 'roi_head.')) and tensor.is_floating_point():
                rows = get_common_rows(name, earlier_weights[name], tensor)
                tensor[rows] = tensor[rows].lerp(earlier_weights[name].to(tensor), weight)

    def use_extractor(self, weights: Mapping[str, Tensor]) -> None:
        extractor = {name: weights[name] for name in weights if name.startswith(('backbone.', 'neck.'))}
        self.load_state_dict(extractor, strict=False)
        self.test_cfg.branch = -1

    def pool_bbox_feats(self, inputs: Tensor, bboxes: list[Tensor]) -> Tensor:
        extractor = self.roi_head.bbox_roi_extractor
        return extractor(self.extract_feat(inputs)[: extractor.num_inputs], convert_to_rois(bboxes))

    @contextmanager
    def offload_frozen_modules(self) -> Iterator[None]:
        """The branches move to the host, so that a step's device memory does not grow."""
        device, branches = next(self.parameters()).device, self.branches.cpu()
        self.branches = nn.ModuleList()
        try:
            yield
        finally:
            self.branches = branches.to(device)

    def extract_backbone_features(self, inputs: Tensor) -> BackboneFeatures:
        return extract_resnet_features(self.backbone, inputs)

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        features = self.extract_backbone_features(batch_inputs)
        gt = GroundTruthBatch(
            batch_data_samples, self.label_map, self._assign_rows()[0], self.scenario.steps[-1]
        )
        feats = self._forward_branch(len(self.branches), features)
        return compute_two_stage_losses(self, feats, gt, self.distiller, features.trunk)

    def detect(
        self, features: BackboneFeatures, samples: SampleList, rescale: bool
    ) -> list[list[Candidates]]:
        labels = self.label_map.get_labels(self._assign_rows()[0])
        candidates = self._build_predictor(features).detect(samples, self.test_cfg.rcnn, rescale)
        return [[image.map_labels(labels)] for image in candidates]

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> tuple[Any, ...]:
        """Return mmdet's outputs for each branch."""
        predictor = self._build_predictor(self.extract_backbone_features(batch_inputs))
        return tuple(predictor.forward_tensors(batch_data_samples))

    def _assign_rows(self) -> tuple[list[str | None], list[int]]:
        """Return the class name and the branch of each row of the head."""
        num_rows = self.roi_head.bbox_head.num_classes
        names: list[str | None] = [None] * num_rows
        branch_inds = [UNMAPPED] * num_rows
        for branch_index, outputs in enumerate(self.label_map.predictors):
            for row, name in enumerate(outputs):
                if name is not None:
                    names[row], branch_inds[row] = name, branch_index
        return names, branch_inds

    def _build_predictor(self, features: BackboneFeatures) -> MultiBranchPredictor:
        branch_inds, class_to_branch = range(len(self.branches) + 1), self._assign_rows()[1]
        if (selected := self.test_cfg.get('branch')) is not None:
            if selected not in range(-len(branch_inds), len(branch_inds)):
                raise InputError(
                    f'`model.test_cfg.branch` is {selected!r}, but the model has {len(branch_inds)}.'
                )
            branch_inds, class_to_branch = branch_inds[selected:][:1], [0]
        branch_feats = [self._forward_branch(index, features) for index in branch_inds]
        return MultiBranchPredictor(branch_feats, self.rpn_head, self.roi_head, tuple(class_to_branch))

    def _forward_branch(self, index: int, features: BackboneFeatures) -> Sequence[Tensor]:
        if index < len(self.branches):
            return self.branches[index](features.trunk)
        return forward_neck(self._neck, features.stages, self.backbone.out_indices)
