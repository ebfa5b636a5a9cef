from __future__ import annotations

from typing import TYPE_CHECKING, Any

from mmengine.dist import master_only
from mmengine.hooks import Hook

from mmcis.registry import HOOKS
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


@HOOKS.register_module()
class ResumeCheckpointHook(Hook):
    """Saves what `--resume` needs every `interval` iterations, replacing the phase's previous checkpoint."""

    # After the schedulers have stepped.
    priority = 'VERY_LOW'

    def __init__(self, *, interval: int = 1000) -> None:
        if type(interval) is not int or interval < 1:
            raise InputError(
                f'`default_hooks.checkpoint.interval` must be a positive integer, not {interval!r}.'
            )
        self.interval = interval
        self._is_due = False

    @master_only
    def after_train_iter(self, runner: ScenarioRunner, batch_idx: int, **batch: Any) -> None:
        loop = runner.train_loop
        # The last iteration of a hook's own phase is saved nowhere else.
        ends_hook_phase = self.is_last_train_iter(runner) and loop.detector is not runner.detector
        self._is_due |= self.every_n_train_iters(runner, self.interval) or ends_hook_phase
        # Gradients that are still accumulating are not saved, so wait for the update.
        if self._is_due and runner.optim_wrapper.should_update():
            runner.work_directory.save_resume_checkpoint(loop.phase, loop.state_dict(loop.iter + 1))
            self._is_due = False
