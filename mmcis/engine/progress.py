"""Measures the progress through a whole scenario, and adds it to the training log."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from mmengine.runner import LogProcessor

from mmcis.registry import LOG_PROCESSORS

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


class ScenarioProgress(NamedTuple):
    fraction_done: float
    seconds_left: float


class ProgressEstimator:
    def __init__(self) -> None:
        self._seconds_per_iter: dict[str, float] = {}

    def estimate(self, runner: ScenarioRunner) -> ScenarioProgress:
        """Call it after an iteration. A phase that has not run yet is assumed to be as fast as this one."""
        loop, phases = runner.train_loop, runner.plan.phases
        phase, num_iters_done = loop.phase, loop.iter + 1
        seconds_per_iter = self._seconds_per_iter[phase.name] = loop.seconds / num_iters_done
        later_phases = phases[phases.index(phase) + 1 :]
        seconds_left = (phase.iters - num_iters_done) * seconds_per_iter
        seconds_left += sum(
            other.iters * self._seconds_per_iter.get(other.name, seconds_per_iter) for other in later_phases
        )
        iters_left = phase.iters - num_iters_done + sum(other.iters for other in later_phases)
        return ScenarioProgress(1 - iters_left / sum(other.iters for other in phases), seconds_left)


@LOG_PROCESSORS.register_module()
class ScenarioLogProcessor(LogProcessor):
    """Adds the step and the completed percentage of the scenario, and makes `eta` cover the scenario."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**{**options, 'by_epoch': False})

    def get_log_after_iter(self, runner: ScenarioRunner, batch_idx: int, mode: str) -> tuple[dict, str]:
        phase, progress = runner.train_loop.phase, runner.progress_estimator.estimate(runner)
        runner.message_hub.update_info('eta', progress.seconds_left)
        values, line = super().get_log_after_iter(runner, batch_idx, mode)
        last_step, fraction_done = len(runner.scenario) - 1, progress.fraction_done
        prefix = f'Step {phase.step} of 0-{last_step}, {phase.name}, {fraction_done:.0%} of all'
        # Each phase counts its iterations from one, so each has its own curves.
        tagged_values = {f'step_{phase.step}/{phase.name}/{name}': value for name, value in values.items()}
        return tagged_values, line.replace('Iter(train)', prefix, 1)
