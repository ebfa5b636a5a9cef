"""The teacher of Y-KD and of its baselines."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmcis.engine.hooks.compatibility import check_trains_model
from mmcis.engine.hooks.step_hook import StepHook
from mmcis.models.detectors.capabilities import (
    SharedTwoStageHead,
)
from mmcis.models.distillers.mask_rcnn import MaskRCNNDistiller
from mmcis.registry import HOOKS

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


@HOOKS.register_module()
class TeacherSnapshotHook(StepHook):
    """Makes a frozen copy of the last step's model the teacher of this step.

    Args:
        losses, loss_cls, shared_features: see `MaskRCNNDistiller`.
        rois, candidates: in each image, `rois` of the teacher's best `candidates` proposals are compared.
    """

    # Before the model grows.
    priority = 'HIGH'

    def __init__(
        self,
        *,
        losses: Mapping[str, Mapping[str, Any] | None],
        loss_cls: Mapping[str, Any] | None = None,
        shared_features: bool = False,
        rois: int = 64,
        candidates: int = 128,
    ) -> None:
        self.losses, self.loss_cls, self.shared_features = losses, loss_cls, shared_features
        self.num_rois, self.num_proposals = rois, candidates

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, SharedTwoStageHead)

    def before_increment(self, runner: ScenarioRunner) -> None:
        runner.detector.freeze_trunk()
        distiller = MaskRCNNDistiller(
            runner.detector,
            losses=self.losses,
            loss_cls=self.loss_cls,
            shared_features=self.shared_features,
            num_rois=self.num_rois,
            num_proposals=self.num_proposals,
        )
        runner.detector.set_distiller(distiller)
