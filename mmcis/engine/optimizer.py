"""Builds a phase's optimizer."""

import warnings
from typing import Any

import torch
from mmengine.optim import AmpOptimWrapper, DefaultOptimWrapperConstructor, OptimWrapper
from torch import nn

from mmcis.compat.cpu_training import BFloat16OptimWrapper, has_cpu_bfloat16, has_fused_optimizers
from mmcis.registry import OPTIM_WRAPPERS, OPTIMIZERS
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys, find_similar_name
from mmcis.utils.logging import suppress_logging

FUSED_OPTIMIZERS = ('Adam', 'AdamW', 'SGD')
CUSTOM_KEY_OPTIONS = ('lr_mult', 'decay_mult', 'lr', 'weight_decay', 'momentum', 'betas', 'eps')


def build_optim_wrapper(detector: nn.Module, config: dict[str, Any], amp: bool | str) -> OptimWrapper:
    """Build mmengine's optimizer wrapper for the trainable parameters, in as few groups as possible."""
    config = {'type': 'OptimWrapper', **to_builtin(config)}
    paramwise_cfg = config.pop('paramwise_cfg', None)
    groups: list[dict[str, Any]] = []
    # It logs several lines for every parameter.
    with suppress_logging():
        DefaultOptimWrapperConstructor(to_builtin(config), paramwise_cfg).add_params(groups, detector)
    # mmengine makes a group of each parameter, and a fused optimizer is fast only on large groups.
    merged_groups: dict[str, dict[str, Any]] = {}
    for group in groups:
        trainable = [parameter for parameter in group.pop('params') if parameter.requires_grad]
        if trainable:
            merged_groups.setdefault(repr(sorted(group.items())), {**group, 'params': []})['params'] += (
                trainable
            )
    optimizer = config.pop('optimizer')
    device = next(detector.parameters()).device
    config |= _get_precision_cfg(amp, device)
    if _can_fuse(optimizer, config, device):
        optimizer.setdefault('fused', True)
    built = OPTIMIZERS.build({**optimizer, 'params': list(merged_groups.values())})
    wrapper = OPTIM_WRAPPERS.build(config, default_args={'optimizer': built})
    if wrapper.clip_grad_kwargs:
        clip = wrapper.clip_func

        # mmengine would synchronize with the device to log the norm that this returns.
        def clip_without_norm(*args: Any, **kwargs: Any) -> None:
            clip(*args, **kwargs)

        wrapper.clip_func = clip_without_norm
    return wrapper


def check_custom_keys(detector: nn.Module, config: dict[str, Any]) -> None:
    """Reject the entries of an optimizer wrapper's `paramwise_cfg.custom_keys` that would be ignored."""
    custom_keys = (config.get('paramwise_cfg') or {}).get('custom_keys') or {}
    parameter_names = [name for name, _ in detector.named_parameters()]
    for key, options in custom_keys.items():
        check_keys(options, CUSTOM_KEY_OPTIONS, f'paramwise_cfg.custom_keys.{key}')
        if not any(key in name for name in parameter_names):
            similar_name = find_similar_name(
                key, {part for name in parameter_names for part in name.split('.')}
            )
            suggestion = f' Did you mean {similar_name!r}?' if similar_name else ''
            raise InputError(
                f'`paramwise_cfg.custom_keys` has {key!r}, which matches no parameter.{suggestion}'
            )


def _can_fuse(optimizer: dict[str, Any], wrapper: dict[str, Any], device: torch.device) -> bool:
    # If a loss scaler skips the first update, fused SGD continues with uninitialized momentum.
    if optimizer['type'] == 'SGD' and wrapper['type'] in (AmpOptimWrapper, 'AmpOptimWrapper'):
        return False
    return (
        has_fused_optimizers(device)
        and optimizer['type'] in FUSED_OPTIMIZERS
        and not optimizer.get('foreach')
    )


def _get_precision_cfg(amp: bool | str, device: torch.device) -> dict[str, Any]:
    if amp is True and device.type == 'cpu' and not has_cpu_bfloat16():
        warnings.warn('This CPU is far slower in bfloat16, so `amp` trains in float32.', stacklevel=1)
        return {}
    if amp is True:
        # Before Ampere, a GPU only emulates it.
        emulates_bfloat16 = device.type == 'cuda' and torch.cuda.get_device_capability(device) < (8, 0)
        amp = 'float16' if emulates_bfloat16 else 'bfloat16'
    if amp == 'bfloat16':
        return {'type': BFloat16OptimWrapper}
    if amp == 'float16' and device.type == 'cuda':
        return {'type': AmpOptimWrapper, 'dtype': 'float16'}
    if amp:
        raise InputError(f"`amp` must be True, False, 'bfloat16' or, on a GPU, 'float16', not {amp!r}.")
    return {}
