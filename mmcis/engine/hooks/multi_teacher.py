"""The transitions of multi-teacher distillation, in the order in which they run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from mmcis.engine.hooks.compatibility import check_trains_model
from mmcis.engine.hooks.growth import HeadGrowthHook
from mmcis.engine.hooks.step_hook import StepHook, find_hooks
from mmcis.engine.initial_weights import initialize_weights
from mmcis.models.detectors.capabilities import (
    HeadPerStep,
)
from mmcis.models.distillers.multi_teacher import MultiTeacherDistiller, Teacher, build_expert
from mmcis.registry import HOOKS
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner

EXPERT_STARTS = ('former', 'scratch')


@HOOKS.register_module()
class MultiTeacherHook(StepHook):
    """Makes each step's model a student, with `losses` to every teacher that the other hooks add.

    Args:
        losses: named configs of `DistillationLoss`es. None disables one.
        ground_truth_weight: the weight of the model's own losses.
    """

    priority = 'VERY_HIGH'

    def __init__(
        self, *, losses: Mapping[str, Mapping[str, Any] | None], ground_truth_weight: float = 1.0
    ) -> None:
        self.losses, self.ground_truth_weight = losses, ground_truth_weight

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, HeadPerStep)
        if find_hooks(runner, HeadGrowthHook):
            raise InputError(
                "MultiTeacherHook needs a head for each step: growth=dict(type='HeadAdditionHook')."
            )

    def before_increment(self, runner: ScenarioRunner) -> None:
        runner.detector.set_distiller(MultiTeacherDistiller(self.losses, self.ground_truth_weight))


class _MultiTeacherPartHook(StepHook):
    def check_compatibility(self, runner: ScenarioRunner) -> None:
        if not find_hooks(runner, MultiTeacherHook):
            raise InputError(
                f'{type(self).__name__} needs `method.distillation`, the MultiTeacherHook with its losses.'
            )

    def get_distiller(self, runner: ScenarioRunner) -> MultiTeacherDistiller:
        assert isinstance(runner.detector.distiller, MultiTeacherDistiller)
        return runner.detector.distiller


@HOOKS.register_module()
class FormerTeacherHook(_MultiTeacherPartHook):
    """Makes a frozen copy of the last step's model the teacher of the old heads.

    Args:
        weight: the weight of this teacher's losses.
        max_heads: each iteration distills only this many old heads, at random. The expected loss is the
            same, and an iteration's cost no longer grows with the steps.
    """

    priority = 'HIGH'

    def __init__(self, *, weight: float = 1.0, max_heads: int | None = None) -> None:
        if max_heads is not None and (type(max_heads) is not int or max_heads < 1):
            raise InputError(f"The teacher's `max_heads` must be None or at least 1, not {max_heads!r}.")
        self.weight, self.max_heads = weight, max_heads

    def before_increment(self, runner: ScenarioRunner) -> None:
        self.get_distiller(runner).former = Teacher(runner.detector, self.weight, self.max_heads)


@HOOKS.register_module()
class ExpertHook(_MultiTeacherPartHook):
    """Trains a model for the new classes alone, under `schedule.expert`, and makes it the new head's teacher.

    Args:
        weight: the weight of this teacher's losses.
        start: 'former' starts it from the last step's model, and 'scratch' from the pretrained backbone.
    """

    priority = 'ABOVE_NORMAL'
    phases = ('expert',)

    def __init__(self, *, weight: float = 1.0, start: str = 'former') -> None:
        if start not in EXPERT_STARTS:
            raise InputError(f"The expert's `start` must be one of {EXPERT_STARTS}, not {start!r}.")
        self.weight, self.start = weight, start

    def before_increment(self, runner: ScenarioRunner) -> None:
        student = runner.detector
        expert = build_expert(
            student, runner.new_classes, initialize_weights if self.start == 'scratch' else None
        )
        runner.train_phase('expert', expert)
        self.get_distiller(runner).expert = Teacher(expert.to(next(student.parameters()).device), self.weight)


@HOOKS.register_module()
class HeadAdditionHook(StepHook):
    """Gives the step's classes a head of their own, which is a copy of the expert's if there is an expert."""

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, HeadPerStep)

    def before_increment(self, runner: ScenarioRunner) -> None:
        distiller = runner.detector.distiller
        teachers = distiller.teachers if isinstance(distiller, MultiTeacherDistiller) else {}
        expert = getattr(distiller, 'expert', None)
        # Only the former teacher gives the old heads a loss.
        runner.detector.add_head(
            runner.new_classes, source=expert.model if expert else None, train_old_heads='former' in teachers
        )
