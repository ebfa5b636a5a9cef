"""Translates mmdet's runtime settings, such as hooks and logging, into arguments of mmengine's Runner."""

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from mmengine.config import Config
from mmengine.hooks import CheckpointHook, EarlyStoppingHook, EMAHook
from mmengine.registry import Registry
from mmengine.runner import LogProcessor
from mmengine.visualization import LocalVisBackend

from mmcis.config.validation import EVALUATION_NOTE
from mmcis.engine.hooks import ResumeCheckpointHook
from mmcis.engine.progress import ScenarioLogProcessor
from mmcis.registry import HOOKS, LOG_PROCESSORS, VISBACKENDS
from mmcis.utils.config_tree import iter_nested_dicts, to_builtin
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import find_similar_name

FORWARDED_KEYS = ('launcher', 'env_cfg', 'log_level', 'visualizer', 'experiment_name')
#: mmengine registers these unless they are None, and accepts None for no other name.
MMENGINE_HOOK_NAMES = ('runtime_info', 'timer', 'logger', 'param_scheduler', 'sampler_seed', 'checkpoint')
BUILTIN_HOOK_NAMES = (*MMENGINE_HOOK_NAMES, 'visualization', 'agreement', 'report', 'progress')

CHECKPOINT_NOTE = (
    'mmcis keeps a checkpoint of every step, and the latest one to resume from. The only setting is the '
    "interval in iterations: default_hooks.checkpoint=dict(type='ResumeCheckpointHook', interval=500)."
)
#: Hooks that assume one model, or one validation loop, for the whole run.
UNSUPPORTED_HOOKS = {
    CheckpointHook: CHECKPOINT_NOTE,
    EMAHook: 'It tracks one model, and the model changes with every phase.',
    EarlyStoppingHook: EVALUATION_NOTE,
}


def get_method_hooks(cfg: Config) -> dict[str, dict[str, Any]]:
    return {name: to_builtin(hook) for name, hook in (cfg.get('method') or {}).items() if hook}


def get_hook_class(hook_cfg: Any) -> type | None:
    return _get_registered_class(hook_cfg, HOOKS)


def check_hooks(cfg: Config) -> None:
    """Reject the hooks that mmengine would ignore or run incorrectly."""
    default_hooks, custom_hooks = _get_default_hooks(cfg), cfg.get('custom_hooks') or []
    if default_hooks.get('param_scheduler', True) is None:
        raise InputError(
            '`default_hooks.param_scheduler=None` would leave the learning rate at the start of its warm-up. '
            'For a constant one, set `schedule.<phase>.warmup` and `schedule.<phase>.decay` to None.'
        )
    if not isinstance(custom_hooks, list | tuple):
        raise InputError(f'`custom_hooks` must be a list, not {custom_hooks!r}.')
    _check_disabled_names('default_hooks', {**dict.fromkeys(BUILTIN_HOOK_NAMES, True), **default_hooks})
    for key, section in iter_nested_dicts(to_builtin(cfg.get('method')), 'method'):
        if 'type' not in section:
            _check_disabled_names(key, section)
    for name, hook_cfg in default_hooks.items():
        _check_hook(f'default_hooks.{name}', hook_cfg)
    for name, hook_cfg in get_method_hooks(cfg).items():
        _check_hook(f'method.{name}', hook_cfg)
    for index, hook_cfg in enumerate(custom_hooks):
        _check_hook(f'custom_hooks[{index}]', hook_cfg)


def get_runner_options(cfg: Config) -> dict[str, Any]:
    _check_vis_backends(to_builtin(cfg.get('visualizer')))
    # StepBatchSampler seeds itself.
    default_hooks = {**_get_default_hooks(cfg), 'sampler_seed': None}
    return {
        **{key: to_builtin(cfg[key]) for key in FORWARDED_KEYS if cfg.get(key)},
        'default_hooks': {
            name: hook for name, hook in default_hooks.items() if hook or name in MMENGINE_HOOK_NAMES
        },
        'custom_hooks': [*get_method_hooks(cfg).values(), *to_builtin(cfg.get('custom_hooks') or [])],
        'log_processor': _resolve_log_processor(to_builtin(cfg.get('log_processor') or {})),
        # The ranks shard one order of the images, so they need one seed. Each iteration is seeded by rank.
        'randomness': {**to_builtin(cfg.randomness), 'diff_rank_seed': False},
    }


def _get_default_hooks(cfg: Config) -> dict[str, Any]:
    hooks = {
        'checkpoint': {},
        'progress': {'type': 'ProgressHook'},
        **to_builtin(cfg.get('default_hooks') or {}),
    }
    if isinstance(hooks['checkpoint'], dict):
        hooks['checkpoint'].setdefault('type', 'ResumeCheckpointHook')
    return hooks


def _check_disabled_names(key: str, section: Mapping[str, Any]) -> None:
    """Reject `name=None` where it would disable nothing because `name` is misspelled."""
    enabled_names = [str(name) for name, value in section.items() if value]
    for name, value in section.items():
        if value is None and (similar_name := find_similar_name(name, enabled_names, cutoff=0.75)):
            raise InputError(f'`{key}.{name}=None` disables nothing. Did you mean `{key}.{similar_name}`?')


def _check_hook(key: str, hook_cfg: Any) -> None:
    if hook_cfg is None:
        return
    hook_class = get_hook_class(hook_cfg)
    if hook_class is None:
        raise InputError(f'`{key}` must name a registered hook as its `type`, but is {hook_cfg!r}.')
    for unsupported_class, reason in UNSUPPORTED_HOOKS.items():
        if issubclass(hook_class, unsupported_class):
            raise InputError(f'`{key}`: {hook_class.__name__} is not supported. {reason}')
    if hook_class is ResumeCheckpointHook and (
        unknown_keys := hook_cfg.keys() - {'type', 'interval', 'priority'}
    ):
        raise InputError(f'`{key}` takes no {", ".join(sorted(unknown_keys))}. {CHECKPOINT_NOTE}')


def _check_vis_backends(visualizer_cfg: Any) -> None:
    """mmengine's backends import their package on first use, which a dry run never reaches."""
    for key, backend_cfg in iter_nested_dicts(visualizer_cfg):
        backend_class = _get_registered_class(backend_cfg, VISBACKENDS) if key == 'vis_backends' else None
        if (
            backend_class is None
            or backend_class is LocalVisBackend
            or backend_class.__module__ != LocalVisBackend.__module__
        ):
            continue
        if not find_spec(package := backend_class.__name__.removesuffix('VisBackend').lower()):
            raise InputError(f'`visualizer.vis_backends` has {backend_class.__name__}: install {package}.')


def _get_registered_class(config: Any, registry: Registry) -> type | None:
    type_name = config.get('type') if isinstance(config, Mapping) else None
    return registry.get(type_name) if isinstance(type_name, str) else type_name


def _resolve_log_processor(config: dict[str, Any]) -> dict[str, Any]:
    processor_class = _get_registered_class({'type': LogProcessor, **config}, LOG_PROCESSORS)
    # mmengine's would plot every phase's curves over each other.
    if processor_class is LogProcessor:
        return {**config, 'type': ScenarioLogProcessor}
    if processor_class is None or not issubclass(processor_class, ScenarioLogProcessor):
        raise InputError(f'`log_processor` must be a ScenarioLogProcessor, not a {config["type"]}.')
    return config
