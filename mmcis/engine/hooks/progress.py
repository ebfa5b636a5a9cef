"""Shows a run's progress on the console."""

from __future__ import annotations

import logging
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from mmengine.dist import is_main_process
from mmengine.hooks import Hook
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from mmcis.registry import HOOKS
from mmcis.utils.logging import CONSOLE

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner

#: Without a terminal, a phase prints this many lines.
LINES_PER_PHASE = 10


@HOOKS.register_module()
class ProgressHook(Hook):
    """Draws a bar for each phase, with the training time left in the scenario, or prints plain lines."""

    def __init__(self) -> None:
        self._bar: Progress | None = None

    def before_train(self, runner: ScenarioRunner) -> None:
        console = Console()
        is_verbose = any(handler.level <= logging.INFO for handler in runner.logger.handlers)
        if console.is_interactive and is_main_process() and is_verbose:
            columns = TextColumn('{task.description}', markup=False), BarColumn(), MofNCompleteColumn()
            self._bar = Progress(
                *columns, TextColumn('{task.fields[status]}'), console=console, auto_refresh=False
            )
            self._bar.add_task(
                _describe_phase(runner), total=runner.max_iters, completed=runner.iter, status=''
            )
            self._bar.start()

    def after_train_iter(
        self, runner: ScenarioRunner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        num_done, total = runner.iter + 1, runner.max_iters
        time_left = timedelta(seconds=round(runner.progress_estimator.estimate(runner).seconds_left))
        status = f'loss {outputs["loss"]:.3f}, {time_left} left'
        if self._bar:
            self._bar.update(self._bar.task_ids[0], completed=num_done, status=status, refresh=True)
        elif num_done * LINES_PER_PHASE // total > runner.iter * LINES_PER_PHASE // total:
            runner.logger.info(f'{_describe_phase(runner)}: {num_done}/{total}, {status}', extra=CONSOLE)

    def close_phase(self, runner: ScenarioRunner) -> None:
        """Unlike `after_train`, this is also called after an error. The bar hides the cursor until then."""
        if self._bar:
            self._bar.stop()
            self._bar = None


def _describe_phase(runner: ScenarioRunner) -> str:
    phase = runner.train_loop.phase
    return f'Step {phase.step} ({phase.name})'
