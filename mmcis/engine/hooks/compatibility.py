"""Checks that the hooks of a method share."""

from __future__ import annotations

from typing import TYPE_CHECKING

from mmcis.engine.hooks.step_hook import StepHook, find_hooks
from mmcis.models.detectors.capabilities import require_capability
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


def check_trains_model(hook: StepHook, runner: ScenarioRunner, capability: type) -> None:
    """Check that the model has `capability`, and that no other hook freezes it."""
    name = type(hook).__name__
    require_capability(runner.detector, capability, name)
    for other in find_hooks(runner, StepHook):
        if other.freezes_model:
            raise InputError(
                f'{name} acts on a model that keeps training, but {type(other).__name__} freezes it. Set one '
                'of them to None in `method`.'
            )
