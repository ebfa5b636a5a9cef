"""Builds one phase's optimizer, dataloader and model wrapper, and trains it from its resume checkpoint."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch
from mmengine.dist import broadcast, is_distributed
from mmengine.model import MMDistributedDataParallel, revert_sync_batchnorm
from mmengine.optim import OptimWrapper
from torch import nn

from mmcis.checkpoints import storage
from mmcis.checkpoints.migration import migrate_resume_weights
from mmcis.config.schedule import Phase
from mmcis.engine.dataloader import build_train_dataloader
from mmcis.engine.optimizer import build_optim_wrapper, check_custom_keys
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.utils.dist import run_on_rank_zero
from mmcis.utils.errors import wrap_build_errors
from mmcis.utils.logging import CONSOLE
from mmcis.utils.seeding import set_derived_seed

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner
    from mmcis.models.detectors.base import BaseIncrementalDetector


def run_phase(
    runner: ScenarioRunner, phase: Phase, detector: BaseIncrementalDetector, *, dry_run: bool
) -> float:
    """Train `detector`, and return the training time in seconds. `dry_run` only builds its optimizer."""
    detector.to(runner.device).to(memory_format=torch.channels_last)
    check_custom_keys(detector, phase.optim_wrapper)
    with detector.offload_frozen_modules():
        detector.train()
        with wrap_build_errors(f'`schedule.{phase.name}.optim_wrapper`'):
            optim_wrapper = build_optim_wrapper(detector, phase.optim_wrapper, runner.cfg.get('amp', False))
        seconds = 0.0 if dry_run else _train_detector(runner, phase, detector, optim_wrapper)
    # The random state that the next hook sees must depend neither on the rank nor on resumption.
    set_derived_seed(*runner.plan.get_seed_key(phase.step), phase.name)
    return seconds


def _train_detector(
    runner: ScenarioRunner, phase: Phase, detector: BaseIncrementalDetector, optim_wrapper: OptimWrapper
) -> float:
    path = runner.work_directory.get_resume_checkpoint_path(phase)
    state: dict[str, Any] = storage.load(path) if run_on_rank_zero(path.exists) else {}
    start_iter, seconds = state.get('iters_done', 0), state.get('seconds', 0.0)
    if state:
        runner.logger.info(
            f'Resuming step {phase.step} ({phase.name}) after iteration {start_iter}', extra=CONSOLE
        )
        detector.load_state_dict(migrate_resume_weights(state.pop('weights')))
    if start_iter == phase.iters:
        return seconds
    loop = PhaseLoop(
        runner,
        build_train_dataloader(runner.plan, phase, detector.scenario.classes, start_iter),
        detector=detector,
        model=_wrap_detector(runner, detector),
        optim_wrapper=optim_wrapper,
        phase=phase,
        start_iter=start_iter,
        seconds=seconds,
    )
    with runner.activate_loop(loop):
        if state:
            loop.restore_optimizer(state)
            state.clear()
        loop.run()
    # Each rank's BatchNorm has seen different images. Rank 0's statistics are saved, as in mmdet.
    for buffer in detector.buffers():
        broadcast(buffer)
    return loop.seconds


def _wrap_detector(runner: ScenarioRunner, detector: BaseIncrementalDetector) -> nn.Module:
    if not is_distributed():
        return revert_sync_batchnorm(detector)
    on_gpu = runner.device.startswith('cuda')
    if not on_gpu and any(isinstance(module, nn.SyncBatchNorm) for module in detector.modules()):
        runner.logger.warning("SyncBN needs GPUs, so each process normalizes by its own batch's statistics.")
        revert_sync_batchnorm(detector)
    return MMDistributedDataParallel(
        module=detector,
        device_ids=[torch.cuda.current_device()] if on_gpu else None,
        broadcast_buffers=False,
        find_unused_parameters=runner.cfg.get('find_unused_parameters', False),
    )
