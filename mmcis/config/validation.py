"""Rejects config keys that nothing would read, and runtime values of the wrong type. Imports no torch."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config

from mmcis.config.helper_variables import find_helper_variables
from mmcis.config.schedule import PHASE_KEYS
from mmcis.structures.scenario import SCENARIO_KEYS, check_scenario_options
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys, find_similar_name

REQUIRED_KEYS = ('model', 'schedule', 'train_dataloader', 'val_dataloader')
BOOLEAN_KEYS = ('resume', 'keep_checkpoint_scale', 'allow_val_overlap', 'find_unused_parameters')
TOP_LEVEL_KEYS = (
    *REQUIRED_KEYS,
    *BOOLEAN_KEYS,
    *('scenario', 'method', 'model_overrides', 'test_dataloader', 'base_cache', 'amp', 'randomness'),
    *('default_scope', 'custom_imports', 'default_hooks', 'custom_hooks', 'env_cfg', 'launcher'),
    *('work_dir', 'experiment_name', 'visualizer', 'log_processor', 'log_level', 'device'),
)

EVALUATION_NOTE = "Each step is evaluated once, by COCO's AP, on `val_dataloader`."
#: Top-level keys of mmengine's Runner that would have no effect, and what to do instead.
UNSUPPORTED_KEYS = {
    'train_cfg': 'Use `schedule.base.iters` and `schedule.increment.iters`.',
    'optim_wrapper': 'Use `schedule.<phase>.lr` and `schedule.<phase>.optim_wrapper`.',
    'param_scheduler': 'Use `schedule.<phase>.warmup` and `schedule.<phase>.decay`.',
    'load_from': 'Use `scenario.extend`.',
    **dict.fromkeys(('val_cfg', 'val_evaluator', 'test_cfg', 'test_evaluator'), EVALUATION_NOTE),
    'auto_scale_lr': 'The learning rate always follows the total batch size, from `schedule.batch_size`.',
    'sync_bn': "Give the model's modules norm_cfg=dict(type='SyncBN').",
    'model_wrapper_cfg': 'It wraps the model itself, and reads only `find_unused_parameters`.',
    'compile': 'It does not compile models.',
}
#: Suggestions for a top-level key that belongs at a deeper level.
NESTED_KEYS = {
    **{key: f'scenario.{key}' for key in SCENARIO_KEYS},
    **{key: f'schedule.<phase>.{key}' for key in PHASE_KEYS},
    **{key: f'train_dataloader.{key}' for key in ('batch_size', 'num_workers', 'negative_ratio')},
    'seed': 'randomness.seed',
    'data_root': 'train_dataloader.dataset.data_root',
    'train_pipeline': 'train_dataloader.dataset.pipeline',
    'test_pipeline': 'val_dataloader.dataset.pipeline',
    'vis_backends': 'visualizer.vis_backends',
}

#: Passed on to torch's DataLoader.
WORKER_KEYS = ('num_workers', 'pin_memory', 'prefetch_factor', 'timeout')
SAMPLING_KEYS = ('oversample_thr', 'negative_ratio')
#: mmdet's usual keys, which are accepted where they describe what mmcis does anyway.
MMDET_LOADER_KEYS = ('sampler', 'batch_sampler', 'drop_last', 'persistent_workers')
MMDET_SAMPLERS = ('DefaultSampler', 'InfiniteSampler', 'AspectRatioBatchSampler')


def check_config(cfg: Config) -> None:
    for key in find_unread_keys(cfg):
        raise make_unread_key_error(key)
    for key in REQUIRED_KEYS:
        if not cfg.get(key):
            raise InputError(
                f"The config has no `{key}`. Start from a shipped one: _base_ = 'mmcis::ykd/ykd_voc_10-2.py'"
            )
    for key in BOOLEAN_KEYS:
        if cfg.get(key) not in (None, True, False):
            raise InputError(f'`{key}` must be True or False, not {cfg[key]!r}.')
    for key in ('model', 'schedule', 'method', 'default_hooks', 'visualizer', 'log_processor'):
        if not isinstance(cfg.get(key), Mapping | None):
            raise InputError(f'`{key}` must be a dict, not {cfg[key]!r}.')
    check_scenario_options(cfg.get('scenario'))
    for key in ('train_dataloader', 'val_dataloader', 'test_dataloader'):
        _check_dataloader(cfg.get(key), key)
    _check_runtime(cfg)


def find_unread_keys(cfg: Config) -> list[str]:
    """List the top-level keys that are neither settings nor helper variables."""
    unknown_keys = [key for key in cfg if key not in TOP_LEVEL_KEYS and not key.startswith('_')]
    if not unknown_keys:
        return []
    read_names, inherited_names = find_helper_variables(cfg)

    def is_unread(key: str) -> bool:
        if key in UNSUPPORTED_KEYS:
            return bool(cfg[key])
        # A shared base file may define a variable for its other children.
        if key in inherited_names:
            return find_similar_name(key, TOP_LEVEL_KEYS, cutoff=0.8) is not None
        return key not in read_names

    return list(filter(is_unread, unknown_keys))


def make_unread_key_error(key: str) -> InputError:
    if key in UNSUPPORTED_KEYS:
        return InputError(f'mmcis does not read the top-level `{key}`. {UNSUPPORTED_KEYS[key]}')
    similar_key = find_similar_name(key, [*TOP_LEVEL_KEYS, *NESTED_KEYS])
    suggestion = f' Did you mean `{NESTED_KEYS.get(similar_key, similar_key)}`?' if similar_key else ''
    return InputError(
        f'mmcis does not read the top-level `{key}`, so setting it has no effect.{suggestion} A helper '
        'variable must be used by the config file that assigns it, or start with an underscore.'
    )


def _check_dataloader(loader_cfg: Any, path: str) -> None:
    is_training = path == 'train_dataloader'
    sampling_keys = SAMPLING_KEYS if is_training else ()
    check_keys(loader_cfg, ('dataset', 'batch_size', *sampling_keys, *WORKER_KEYS, *MMDET_LOADER_KEYS), path)
    if loader_cfg is None:
        return
    if path != 'test_dataloader':
        dataset_cfg = loader_cfg.get('dataset')
        if not isinstance(dataset_cfg, Mapping):
            raise InputError(f'`{path}.dataset` must be a dict, not {dataset_cfg!r}.')
        pipeline = dataset_cfg.get('pipeline')
        if not pipeline or not isinstance(pipeline, list | tuple):
            raise InputError(f'`{path}.dataset.pipeline` must be a list of transforms, not {pipeline!r}.')
    for key, minimum in (('batch_size', 1), ('num_workers', 0)):
        value = loader_cfg.get(key, minimum)
        if type(value) is not int or value < minimum:
            raise InputError(f'`{path}.{key}` must be an integer of at least {minimum}, not {value!r}.')
    for key in sampling_keys:
        value = loader_cfg.get(key) or 0
        if type(value) not in (int, float) or not 0 <= value < math.inf:
            raise InputError(f'`{path}.{key}` must be a number of at least 0, not {value!r}.')
    if loader_cfg.get('drop_last') and not is_training:
        raise InputError(f'`{path}.drop_last=True` is not supported: every image is evaluated.')
    for key in ('sampler', 'batch_sampler'):
        check_keys(loader_cfg.get(key), ('type', 'shuffle'), f'{path}.{key}')
        sampler = {'type': MMDET_SAMPLERS[0], 'shuffle': True, **(loader_cfg.get(key) or {})}
        if str(sampler['type']).rpartition('.')[2] not in MMDET_SAMPLERS or (
            is_training and not sampler['shuffle']
        ):
            raise InputError(
                f'`{path}.{key}={dict(loader_cfg[key])}` would have no effect: mmcis shuffles and batches '
                'the images itself. To balance classes, use `train_dataloader.oversample_thr`.'
            )


def _check_runtime(cfg: Config) -> None:
    check_keys(cfg.get('env_cfg'), ('cudnn_benchmark', 'mp_cfg', 'dist_cfg', 'resource_limit'), 'env_cfg')
    env_cfg = cfg.get('env_cfg') or {}
    check_keys(env_cfg.get('mp_cfg'), ('mp_start_method', 'opencv_num_threads'), 'env_cfg.mp_cfg')
    dist_keys = ('backend', 'port', 'timeout', 'init_method', 'init_backend')
    check_keys(env_cfg.get('dist_cfg'), dist_keys, 'env_cfg.dist_cfg')
    check_keys(cfg.get('randomness'), ('seed', 'deterministic', 'diff_rank_seed'), 'randomness')
    seed = (cfg.get('randomness') or {}).get('seed')
    if seed is not None and (type(seed) is not int or not 0 <= seed < 2**32):
        raise InputError(f'`randomness.seed` must be None or an integer from 0 to 2**32 - 1, not {seed!r}.')
    log_level = cfg.get('log_level') or 'INFO'
    if type(log_level) is not int and type(logging.getLevelName(str(log_level))) is not int:
        raise InputError(f"`log_level` must be 'DEBUG', 'INFO', 'WARNING' or 'ERROR', not {log_level!r}.")
