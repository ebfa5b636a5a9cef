"""Starts or resumes a run in a work directory: checks what is there, and writes the run's first files."""

import json
import os
from collections.abc import Iterator
from typing import Any

from mmengine.config import Config
from mmengine.dist import get_world_size, sync_random_seed

from mmcis.checkpoints.migration import migrate_config
from mmcis.config.loading import copy_config
from mmcis.config.serialization import format_config
from mmcis.config.validation import TOP_LEVEL_KEYS, check_config
from mmcis.engine.data_manifest import MANIFEST_NAME
from mmcis.engine.identity import get_run_identity
from mmcis.engine.plan import Plan, build_plan
from mmcis.engine.work_dir import (
    HOLDOUT_NAME,
    IDENTITY_NAME,
    RESULTS_NAME,
    WorkDir,
    get_resume_checkpoint_name,
)
from mmcis.utils.config_tree import iter_differences, remove_keys, to_builtin
from mmcis.utils.dist import init_distributed, run_on_rank_zero
from mmcis.utils.errors import InputError, format_list
from mmcis.utils.output_directory import STATE_DIRECTORY


class RunSetup:
    """Plans a run of `cfg`, and checks it against its work directory. Creating one writes nothing.

    Args:
        config_name: a file name in the work directory under which to store the config.
    """

    def __init__(self, cfg: Config, config_name: str | None = None) -> None:
        check_config(cfg)
        init_distributed(cfg)
        self.config_name = config_name
        self.work_directory = work_directory = WorkDir(cfg.work_dir)
        run_on_rank_zero(work_directory.output.check_unlocked)
        saved_identity = run_on_rank_zero(self._read_resumed_identity, bool(cfg.get('resume')))
        is_format_1 = saved_identity is not None and 'format_version' not in saved_identity
        cfg = _resolve_seed(_apply_format_1_rules(cfg) if is_format_1 else cfg, saved_identity)
        self.plan = build_plan(cfg, get_world_size(), assume_16_bits=is_format_1)
        run_on_rank_zero(self._check_work_directory)

    def lock_work_directory(self) -> None:
        self.work_directory.output.lock()
        # Another run may have come and gone since the first check.
        self._check_work_directory()

    def write_initial_files(self) -> None:
        output = self.work_directory.output
        if not self.work_directory.has_progress():
            output.remove(HOLDOUT_NAME)
        for name, text in self._get_initial_files().items():
            output.write_text(name, text)

    def _read_resumed_identity(self, resume: bool) -> dict[str, Any] | None:
        """Return the identity of the run to resume, or None if the directory has no progress."""
        if not self.work_directory.has_progress():
            return None
        identity = self.work_directory.read_identity()
        if not resume or identity is None:
            advice = 'Pass --resume to continue it, or choose' if identity else 'Choose'
            raise InputError(
                f"{self.work_directory.path} holds another run's results. {advice} another --work-dir."
            )
        return identity

    def _check_work_directory(self) -> None:
        saved_identity = self._read_resumed_identity(bool(self.plan.cfg.get('resume')))
        if saved_identity and (
            changes := list(_iter_changes(saved_identity, self.plan, self.work_directory))
        ):
            raise InputError(
                f'Cannot resume the run in {self.work_directory.path}, because its settings or data have '
                f'changed:{format_list(changes)}\nRestore them, or choose another --work-dir.'
            )
        self.work_directory.output.check_writable([*self._get_initial_files(), *self._iter_step_files()])

    def _get_initial_files(self) -> dict[str, str]:
        plan, path = self.plan, self.work_directory.path
        files = {IDENTITY_NAME: json.dumps(get_run_identity(plan), indent=1)}
        if plan.cfg.val_dataloader.dataset.get('holdout'):
            file_names = list(dict.fromkeys(image.file_name for image in plan.val.images))
            files[HOLDOUT_NAME] = json.dumps(file_names, indent=1, ensure_ascii=False)
        if self.config_name:
            # The user may edit the first copy, and `extend --resume` reads the second.
            text = format_config({**to_builtin(plan.cfg.to_dict()), 'resume': False})
            files[self.config_name] = files[f'{STATE_DIRECTORY}/{self.config_name}'] = text
        if self.work_directory.has_progress():
            files = {name: text for name, text in files.items() if not os.path.lexists(path / name)}
        return {MANIFEST_NAME: plan.data_manifest.to_json(), **files}

    def _iter_step_files(self) -> Iterator[str]:
        """Yield the files that the remaining steps write, or read as their own."""
        plan, work_directory = self.plan, self.work_directory
        pending_steps = plan.get_pending_steps(work_directory.read_records())
        if pending_steps:
            yield RESULTS_NAME
        for step in range(plan.first_step, len(plan.scenario)):
            path = work_directory.get_step_checkpoint_path(step)
            if step in pending_steps and not path.exists():
                yield from (path.name, path.with_suffix('.py').name)
                yield from (get_resume_checkpoint_name(phase) for phase in plan.phases if phase.step == step)
            elif step in pending_steps or step + 1 in pending_steps:
                if not path.exists():
                    raise InputError(f'Cannot resume: step {step + 1} starts from {path}, which is missing.')
                yield path.name


def _resolve_seed(cfg: Config, saved_identity: dict[str, Any] | None) -> Config:
    randomness = cfg.get('randomness') or {}
    if randomness.get('seed') is not None:
        return cfg
    seed = saved_identity['randomness']['seed'] if saved_identity else int(sync_random_seed())
    return copy_config(cfg, {**cfg.to_dict(), 'randomness': {**randomness, 'seed': seed}})


def _apply_format_1_rules(cfg: Config) -> Config:
    """A format-1 run split its holdout by path alone, and did not check its validation set for overlap."""
    cfg = copy_config(cfg)
    cfg.allow_val_overlap = True
    for dataset in (cfg.train_dataloader.dataset, cfg.val_dataloader.dataset):
        if dataset.get('holdout'):
            dataset.holdout.groups = False
    return cfg


def _iter_changes(saved_identity: dict[str, Any], plan: Plan, work_directory: WorkDir) -> Iterator[str]:
    identity = get_run_identity(plan)
    # Format 1 stored the config's helper variables too.
    saved = {
        key: value
        for key, value in migrate_config(saved_identity).items()
        if key in (*TOP_LEVEL_KEYS, *identity)
    }
    if 'format_version' not in saved:
        identity = remove_keys(identity, ['format_version', 'bit_depth'])
    saved_digests, digests = (
        {key: tree[key].pop('data') for key in plan.data_manifest.datasets} for tree in (saved, identity)
    )
    yield from iter_differences(saved, identity)
    if (work_directory.path / MANIFEST_NAME).exists():
        yield from plan.data_manifest.find_changes(work_directory.path)
        return
    start_time = os.path.getmtime(work_directory.path / IDENTITY_NAME)
    for key, annotations in plan.data_manifest.datasets.items():
        if saved_digests[key] != digests[key]:
            yield f'{annotations.source}: its labels or images differ from those that the run started with'
            for image in annotations.images:
                if os.path.getmtime(image.path) > start_time:
                    yield f'{image.path} was modified after the run started'
