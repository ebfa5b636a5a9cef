"""Head averaging during a run."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mmcis.checkpoints.averaging import average_heads, check_weight
from mmcis.engine.hooks.compatibility import check_trains_model
from mmcis.engine.hooks.step_hook import StepHook
from mmcis.models.detectors.capabilities import (
    SharedTwoStageHead,
)
from mmcis.registry import HOOKS

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


@HOOKS.register_module()
class HeadAveragingHook(StepHook):
    """After each increment, writes and evaluates `step_<t>_averaged.pth`. Training continues without it.

    Args:
        weight: the weight of the previous step's head in the average.
    """

    def __init__(self, *, weight: float = 0.25) -> None:
        self.weight = check_weight(weight)

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        check_trains_model(self, runner, SharedTwoStageHead)
        steps = [step for step in runner.pending_steps if _is_increment(runner, step)]
        runner.work_directory.output.check_writable(
            [f'step_{step}_averaged{suffix}' for step in steps for suffix in ('.pth', '.py')]
        )

    def after_step(self, runner: ScenarioRunner) -> None:
        if not _is_increment(runner, runner.step):
            return
        earlier, later = map(runner.load_step_checkpoint, (runner.step - 1, runner.step))
        averaged = average_heads(earlier, later, self.weight)
        record = runner.score(averaged.build(runner.device))
        runner.record.setdefault('variants', {})['averaged'] = record
        averaged = replace(averaged, score_thrs=record['score_thrs'])
        runner.save_step_checkpoint(averaged, f'step_{runner.step}_averaged.pth')


def _is_increment(runner: ScenarioRunner, step: int) -> bool:
    return step >= max(runner.plan.first_step, 1)
