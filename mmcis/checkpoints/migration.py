"""Reads what format 1 stored: checkpoints, resume checkpoints, and configs that name its types.

Format 1 gave classes to predictors by position (`branch_ends`, `head_sizes`, `sides`), and kept a model's
adapters inside its Mask R-CNN.
"""

import functools
import re
from collections.abc import Callable, Mapping, MutableMapping
from itertools import accumulate, pairwise
from typing import Any

from torch import Tensor, nn

from mmcis.models import IncrementalMaskRCNN, IncrementalYOLACT
from mmcis.models.builder import build_detector
from mmcis.registry import MODELS
from mmcis.utils.config_tree import iter_nested_dicts, to_builtin

_POSITIONAL_KEYS = ('branch_ends', 'head_sizes', 'sides')
_RENAMED_TYPES = {'SideGrowthHook': 'AdapterGrowthHook', 'Ladder': 'SideNetwork', 'OwnStages': 'BackboneCopy'}
_RENAMED_MODULES = {
    'sides': 'adapters',
    'rungs': 'blocks',
    'climb': 'downsample_conv',
    'read': 'lateral_conv',
}


def migrate_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return a training config, or the settings in `run.json`, in today's names. This is idempotent."""
    config = to_builtin(config)
    method = config.get('method')
    if isinstance(method, dict):
        _rename_types(method)
        hooks = [hook for hook in method.values() if isinstance(hook, dict)]
        if any(hook.get('type') == 'MultiTeacherHook' for hook in hooks):
            _rename_types(
                hooks, {'TeacherSnapshotHook': 'FormerTeacherHook', 'HeadGrowthHook': 'HeadAdditionHook'}
            )
    if isinstance(config.get('model'), dict) and 'steps' in config['model']:
        config['model'] = migrate_model_cfg(config['model'])
    return config


def migrate_model_cfg(model_cfg: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config of a trained model with a `label_map`. This is idempotent."""
    model_cfg = to_builtin(model_cfg)
    if 'label_map' in model_cfg:
        return model_cfg
    branch_ends, head_sizes, sides = (model_cfg.pop(key, None) or [] for key in _POSITIONAL_KEYS)
    steps = model_cfg['steps']
    base_steps, adapter_steps = steps[: len(steps) - len(sides)], steps[len(steps) - len(sides) :]
    classes = [name for step in base_steps for name in step]
    label_map: list[list[str | None]]
    if head_sizes:
        label_map = [classes[start:end] for start, end in pairwise(accumulate(head_sizes, initial=0))]
    else:
        bounds = [0, *(sum(map(len, steps[:end])) for end in branch_ends), len(classes)]
        label_map = [[None] * start + classes[start:end] for start, end in pairwise(bounds)]
    model_cfg['label_map'] = [*label_map, *map(list, adapter_steps)]
    if sides:
        adapters = [{'type': 'StepAdapter', **options} for options in sides]
        _rename_types(adapters)
        model_cfg |= {'type': 'RetainDetector', 'base_type': model_cfg['type'], 'adapters': adapters}
    return model_cfg


def migrate_state_dict(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return a model's weights under today's names, in the same order. This is idempotent."""
    if not any(name.startswith('sides.') for name in weights):
        return dict(weights)
    return {_rename_tensor(name): tensor for name, tensor in weights.items()}


def migrate_resume_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """As `migrate_state_dict`, without the frozen base that format 1 saved beside the adapter in training."""
    return {
        name: tensor for name, tensor in migrate_state_dict(weights).items() if not name.startswith('base.')
    }


def _rename_types(config: Any, renamed_types: Mapping[str, str] = _RENAMED_TYPES) -> None:
    for _, cfg in iter_nested_dicts(config):
        if isinstance(cfg.get('type'), str):
            cfg['type'] = renamed_types.get(cfg['type'], cfg['type'])


def _rename_tensor(name: str) -> str:
    if not name.startswith('sides.'):
        return f'base.{name}'
    return re.sub(r'\w+', lambda match: _RENAMED_MODULES.get(match[0], match[0]), name)


def _accept_format_1(detector_class: type[nn.Module]) -> Callable[..., nn.Module]:
    """mmdet's `init_detector` builds a `step_<t>.py` through the registry, and loads its weights directly."""

    def rename_weights(weights: MutableMapping[str, Tensor], *_: Any) -> None:
        migrated = migrate_state_dict(weights)
        weights.clear()
        weights.update(migrated)

    @functools.wraps(detector_class, updated=())
    def build(**kwargs: Any) -> nn.Module:
        if kwargs.keys().isdisjoint(_POSITIONAL_KEYS):
            return detector_class(**kwargs)
        if 'label_map' in kwargs:
            raise TypeError(f'`label_map` replaces {_POSITIONAL_KEYS}, so a model cannot have both.')
        detector = build_detector(migrate_model_cfg({'type': detector_class.__name__, **kwargs}))
        detector._register_load_state_dict_pre_hook(rename_weights)
        return detector

    return build


for _detector_class in (IncrementalMaskRCNN, IncrementalYOLACT):
    MODELS.register_module(_detector_class.__name__, force=True, module=_accept_format_1(_detector_class))
