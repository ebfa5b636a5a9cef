"""An adapter made of copies of a Mask R-CNN's neck and heads."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from mmdet.structures import SampleList
from torch import Tensor

from mmcis.models.adapters.base import BaseAdapter
from mmcis.models.adapters.feature_source import FeatureSource
from mmcis.models.detectors.capabilities import SharedTwoStageHead, require_capability
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.resnet_stages import forward_neck
from mmcis.models.roi_heads.class_layers import reset_class_layers
from mmcis.models.roi_heads.multi_branch_predictor import MultiBranchPredictor
from mmcis.models.roi_heads.two_stage_loss import compute_two_stage_losses
from mmcis.models.task_modules.candidates import Candidates
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS


@MODELS.register_module()
class StepAdapter(BaseAdapter):
    """
    Args:
        extractor: the config of a module that turns the frozen backbone's features into the neck's inputs.
        min_objectness: in testing, proposals below it are dropped. The RPN responds only to the step's few
            classes, so most of its proposals are not worth the box head's time.
    """

    def __init__(
        self, *, base: Any, num_classes: int, extractor: Mapping[str, Any], min_objectness: float = 0.0
    ) -> None:
        super().__init__()
        require_capability(base, SharedTwoStageHead, type(self).__name__)
        self.extractor = MODELS.build(dict(extractor), default_args={'base': base})
        self.neck = copy.deepcopy(getattr(base, 'neck', None))
        self.rpn_head = copy.deepcopy(base.rpn_head)
        self.rpn_head.test_cfg.min_objectness = min_objectness
        self.roi_head = copy.deepcopy(base.roi_head)
        reset_class_layers(self.roi_head, num_classes)
        self.out_indices, self.train_cfg = base.backbone.out_indices, base.train_cfg

    def forward(self, features: BackboneFeatures) -> Sequence[Tensor]:
        return forward_neck(self.neck, self.extractor(features), self.out_indices)

    def loss(self, source: FeatureSource, gt: GroundTruthBatch) -> dict[str, Tensor]:
        return compute_two_stage_losses(self, self(source.backbone_features), gt)

    def detect(self, source: FeatureSource, samples: SampleList, rescale: bool) -> list[Candidates]:
        return self._build_predictor(source).detect(samples, self.roi_head.test_cfg, rescale)

    def forward_tensors(self, source: FeatureSource, samples: SampleList) -> tuple[Tensor, ...]:
        return self._build_predictor(source).forward_tensors(samples)[0]

    def _build_predictor(self, source: FeatureSource) -> MultiBranchPredictor:
        return MultiBranchPredictor([self(source.backbone_features)], self.rpn_head, self.roi_head)
