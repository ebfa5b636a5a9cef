"""Hooks that grow the model itself as an increment begins."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mmcis.engine.hooks.compatibility import check_trains_model
from mmcis.engine.hooks.step_hook import StepHook
from mmcis.models.detectors.capabilities import (
    GrowableHead,
    SharedTwoStageHead,
)
from mmcis.registry import HOOKS

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


@HOOKS.register_module()
class HeadGrowthHook(StepHook):
    """Adds the step's classes to the model's last head."""

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, GrowableHead)

    def before_increment(self, runner: ScenarioRunner) -> None:
        runner.detector.add_classes(runner.new_classes)


@HOOKS.register_module()
class BranchGrowthHook(StepHook):
    """Freezes a copy of the feature extractor for the classes that it has learned, before it trains."""

    priority = 'ABOVE_NORMAL'

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, SharedTwoStageHead)

    def before_increment(self, runner: ScenarioRunner) -> None:
        runner.detector.freeze_trunk()
        runner.detector.add_branch()
