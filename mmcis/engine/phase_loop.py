"""The iterations of one training phase, and the state from which they can be resumed."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import all_gather_object, all_reduce
from mmengine.optim import OptimWrapper
from mmengine.runner import IterBasedTrainLoop
from torch import nn
from torch.utils.data import DataLoader

from mmcis.config.schedule import Phase
from mmcis.utils.dist import run_on_rank_zero
from mmcis.utils.errors import TrainingDivergedError
from mmcis.utils.seeding import set_derived_seed
from mmcis.utils.signals import defer_stop_signals

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner
    from mmcis.models.detectors.base import BaseIncrementalDetector


class PhaseLoop(IterBasedTrainLoop):
    """Trains `detector`, wrapped as `model`, on a `dataloader` that begins at `start_iter`."""

    def __init__(
        self,
        runner: ScenarioRunner,
        dataloader: DataLoader,
        *,
        detector: BaseIncrementalDetector,
        model: nn.Module,
        optim_wrapper: OptimWrapper,
        phase: Phase,
        start_iter: int = 0,
        seconds: float = 0.0,
    ) -> None:
        super().__init__(runner, dataloader, phase.iters)
        self.detector, self.model, self.optim_wrapper, self.phase = detector, model, optim_wrapper, phase
        self._iter = start_iter
        self._start_time = time.perf_counter() - seconds
        self._stop_signals: list[int] = []
        self._is_interrupted = False

    @property
    def seconds(self) -> float:
        """The time spent on this phase, including before an interruption."""
        return time.perf_counter() - self._start_time

    def run(self) -> None:
        runner = self.runner
        self.optim_wrapper.initialize_count_status(self.model, self._iter, self._max_iters)
        runner.call_hook('before_train')
        runner.call_hook('before_train_epoch')
        runner.model.train()
        try:
            self._run_iterations()
        finally:
            runner.call_hook('close_phase')
        runner.call_hook('after_train_epoch')
        runner.call_hook('after_train')
        self.check_weights()

    def _run_iterations(self) -> None:
        with defer_stop_signals() as self._stop_signals:
            while self._iter < self._max_iters and not self.stop_training:
                self.run_iter(next(self.dataloader_iterator))
                # Gradients that are still accumulating are not saved, so wait for the update.
                if self._is_interrupted and self.optim_wrapper.should_update():
                    state = self.state_dict(self._iter)
                    run_on_rank_zero(self.runner.work_directory.save_resume_checkpoint, self.phase, state)
                    break
        # Another rank received the signal.
        if self._is_interrupted:
            raise KeyboardInterrupt

    def run_iter(self, data_batch: Sequence[dict]) -> None:
        runner = self.runner
        set_derived_seed(*runner.plan.get_seed_key(self.phase.step), self.phase.name, self._iter, runner.rank)
        runner.call_hook('before_train_iter', batch_idx=self._iter, data_batch=data_batch)
        losses = runner.model.train_step(data_batch, optim_wrapper=runner.optim_wrapper)
        values = self._check_losses(losses)
        runner.call_hook('after_train_iter', batch_idx=self._iter, data_batch=data_batch, outputs=values)
        self._iter += 1

    def _check_losses(self, losses: Mapping[str, torch.Tensor]) -> dict[str, float]:
        """Return this rank's losses as floats. If any rank's is not finite, raise on all ranks."""
        stacked = torch.stack([loss.detach() for loss in losses.values()])
        # The ranks also learn here whether any has been told to stop, so that all stop at one iteration.
        global_sums = torch.stack([stacked.sum(), stacked.new_full((), len(self._stop_signals))])
        all_reduce(global_sums)
        # One copy to the host for all losses, where the logging hook would make one per loss.
        *loss_values, total, num_signals = torch.cat([stacked, global_sums]).tolist()
        self._is_interrupted = num_signals > 0
        values = dict(zip(losses, loss_values, strict=True))
        if not math.isfinite(total):
            items = [item for rank_values in all_gather_object(values) for item in rank_values.items()]
            non_finite = {name: value for name, value in items if not math.isfinite(value) and name != 'loss'}
            raise self._make_divergence_error(
                ', '.join(f'{name} is {value}' for name, value in (non_finite or {'loss': total}).items())
            )
        return values

    def check_weights(self) -> None:
        for name, tensor in self.detector.state_dict().items():
            if not tensor.isfinite().all():
                raise self._make_divergence_error(f'{name} is no longer finite')

    def _make_divergence_error(self, cause: str) -> TrainingDivergedError:
        phase = self.phase
        return TrainingDivergedError(
            f'Training diverged in step {phase.step} ({phase.name}), at iteration '
            f'{min(self._iter + 1, phase.iters)}: {cause}. Nothing from it was saved. '
            f'Reduce `schedule.{phase.name}.lr` (effectively {phase.optim_wrapper["optimizer"]["lr"]:g}), '
            f'or increase `schedule.{phase.name}.warmup.iters`.'
        )

    def state_dict(self, iters_done: int) -> dict[str, Any]:
        self.check_weights()
        state = {'iters_done': iters_done, 'seconds': self.seconds, 'weights': self.detector.state_dict()}
        if iters_done < self._max_iters:
            state['optimizer'] = self.runner.optim_wrapper.state_dict()
            state['schedulers'] = [scheduler.state_dict() for scheduler in self.runner.param_schedulers]
        return state

    def restore_optimizer(self, state: Mapping[str, Any]) -> None:
        self.runner.optim_wrapper.load_state_dict(state['optimizer'])
        for scheduler, scheduler_state in zip(self.runner.param_schedulers, state['schedulers'], strict=True):
            scheduler.load_state_dict(scheduler_state)
