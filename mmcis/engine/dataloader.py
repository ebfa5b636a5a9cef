"""Builds dataloaders from mmdet's `*_dataloader` settings."""

from __future__ import annotations

import multiprocessing
import os
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from mmengine.dataset import pseudo_collate
from mmengine.dist import get_rank
from torch.utils.data import DataLoader, Dataset

from mmcis.config.schedule import Phase
from mmcis.config.validation import WORKER_KEYS
from mmcis.datasets.sampler import StepBatchSampler
from mmcis.datasets.step_dataset import StepDataset
from mmcis.utils.errors import InputError, wrap_build_errors
from mmcis.utils.seeding import derive_seed

if TYPE_CHECKING:
    from mmcis.engine.plan import Plan


def build_dataloader(dataset: Dataset, batches: Iterable[list[Any]], config: Mapping[str, Any]) -> DataLoader:
    options = {key: config[key] for key in WORKER_KEYS if key in config}
    return DataLoader(
        dataset, batch_sampler=batches, collate_fn=pseudo_collate, worker_init_fn=_exit_with_parent, **options
    )


def build_train_dataset(plan: Plan, step: int, classes: Sequence[str]) -> StepDataset:
    """Build `step`'s dataset for a model whose labels are indices into `classes`."""
    # A scenario's earlier steps stay unlabeled, as in the papers. An extended model's classes keep theirs.
    source_classes = set(plan.source.scenario.classes) if plan.source else set()
    return StepDataset(
        plan.train,
        classes=classes,
        learn=plan.get_trained_classes(step),
        also_labeled=[name for name in classes if name in source_classes],
        pipeline=plan.cfg.train_dataloader.dataset.pipeline,
        negative_ratio=plan.cfg.train_dataloader.get('negative_ratio') or 0.0,
    )


def build_train_dataloader(
    plan: Plan, phase: Phase, classes: Sequence[str], start_iter: int = 0
) -> DataLoader:
    config, dataset = plan.cfg.train_dataloader, build_train_dataset(plan, phase.step, classes)
    batches = StepBatchSampler(
        dataset,
        batch_size=config.get('batch_size', 1),
        iters=phase.iters,
        start=start_iter,
        seed=derive_seed(*plan.get_seed_key(phase.step), phase.name),
        rank=get_rank(),
        world_size=plan.world_size,
        oversample_thr=config.get('oversample_thr', 0),
    )
    return build_dataloader(dataset, batches, config)


def check_dataloaders(plan: Plan) -> None:
    """Build each step's dataloader, and run the training pipeline on one image."""
    with wrap_build_errors('`train_dataloader`'):
        for step, phase in {phase.step: phase for phase in plan.phases}.items():
            dataset = build_train_dataloader(plan, phase, plan.scenario.get_prefix(step).classes).dataset
        data_sample = dataset[0, 0].get('data_samples')
    if data_sample is None or 'masks' not in data_sample.get('gt_instances', ()):
        raise InputError(
            '`train_dataloader.dataset.pipeline` yields no masks. It needs LoadAnnotations with '
            'with_mask=True, and PackDetInputs as its last transform.'
        )
    with wrap_build_errors('`val_dataloader`'):
        build_dataloader(dataset, [], plan.cfg.val_dataloader)


def _exit_with_parent(worker_id: int) -> None:
    """Otherwise a killed run's worker blocks forever on its output queue, and keeps the run's files open."""

    def wait_for_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    # Ctrl-C goes to a whole process group, and the parent needs its workers until it has saved its state.
    if hasattr(os, 'setpgrp'):
        os.setpgrp()
    threading.Thread(target=wait_for_parent, daemon=True).start()
