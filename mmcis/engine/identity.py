"""What makes two runs, or two base steps, the same. Every setting counts unless it is listed here."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch

from mmcis import __version__
from mmcis.config.validation import TOP_LEVEL_KEYS
from mmcis.engine.plan import Plan
from mmcis.engine.runtime import BUILTIN_HOOK_NAMES, get_method_hooks
from mmcis.registry import HOOKS
from mmcis.utils.config_tree import iter_nested_dicts, to_json_value
from mmcis.utils.files import compute_file_digest

FORMAT_VERSION = 2
#: Settings that affect neither weights nor metrics, and those that count in their resolved form.
EXCLUDED_KEYS = {
    *('work_dir', 'resume', 'launcher', 'base_cache', 'env_cfg', 'experiment_name', 'test_dataloader'),
    *('default_hooks', 'log_level', 'log_processor', 'visualizer', 'custom_imports', 'allow_val_overlap'),
    *('scenario', 'schedule', 'train_dataloader', 'val_dataloader', 'model_overrides', 'device'),
}


def get_run_identity(plan: Plan) -> dict[str, Any]:
    """Return the content of `run.json`: what must not change between a run and its resumption."""
    cfg = plan.cfg
    identity = {key: cfg[key] for key in TOP_LEVEL_KEYS if key in cfg and key not in EXCLUDED_KEYS}
    identity['format_version'] = FORMAT_VERSION
    identity['scenario'] = {f'step {step}': names for step, names in enumerate(plan.scenario.steps)}
    if plan.updated_classes:
        identity['scenario']['update'] = plan.updated_classes
    identity['schedule'] = {f'step {phase.step} {phase.name}': asdict(phase) for phase in plan.phases}
    identity['total batch size'] = cfg.train_dataloader.get('batch_size', 1) * plan.world_size
    for key, fingerprint in plan.data_manifest.fingerprints.items():
        identity[key] = {
            'data': fingerprint,
            'pipeline': cfg[key].dataset.pipeline,
            'oversample_thr': cfg[key].get('oversample_thr', 0),
        }
        if negative_ratio := cfg[key].get('negative_ratio'):
            identity[key]['negative_ratio'] = negative_ratio
    # The built-in hooks only observe. Any other may change the weights.
    hooks = cfg.get('default_hooks') or {}
    if other_hooks := {name: hook for name, hook in hooks.items() if hook and name not in BUILTIN_HOOK_NAMES}:
        identity['default_hooks'] = other_hooks
    if plan.source:
        identity['model'] = plan.source.model_cfg
        identity['weights of the extended checkpoint'] = plan.source.weights_digest
    return to_json_value(identity)


def get_base_step_key(plan: Plan, device: str) -> str:
    """Return a key that two runs have in common only if their base steps train to the same weights."""
    identity = get_run_identity(plan)
    del identity['val_dataloader']
    # The fingerprint omits some kinds of ignored region.
    identity['labels'] = [entry.label_digest for entry in plan.data_manifest.entries['train_dataloader']]
    identity['model'].pop('test_cfg', None)
    identity['scenario'] = identity['scenario']['step 0']
    identity['schedule'] = identity['schedule']['step 0 base']
    # A hook that acts only between steps cannot affect the base step.
    identity['method'] = [
        hook for hook in get_method_hooks(plan.cfg).values() if HOOKS.build(hook).get_triggered_stages()
    ]
    file_digests = map(compute_file_digest, _iter_pretrained_files(identity['model']))
    identity['environment'] = [__version__, torch.__version__, plan.world_size, device, *file_digests]
    return hashlib.sha256(json.dumps(identity, sort_keys=True, default=repr).encode()).hexdigest()[:24]


def _iter_pretrained_files(model_cfg: dict[str, Any]) -> Iterator[Path]:
    """Yield the local weight files that `model_cfg` names: their content can change under one name."""
    for _, module_cfg in iter_nested_dicts(model_cfg):
        for source in map(module_cfg.get, ('checkpoint', 'pretrained')):
            if isinstance(source, str) and (path := Path(source).expanduser()).is_file():
                yield path
