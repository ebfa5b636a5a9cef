"""Turns a config's `schedule` into each training phase's iterations, optimizer and learning-rate curve."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmcis.utils.config_tree import to_builtin
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys

PHASE_KEYS = ('iters', 'lr', 'warmup', 'decay', 'optim_wrapper')
PHASES = ('base', 'increment', 'expert')
OPTIM_WRAPPER_KEYS = ('type', 'optimizer', 'paramwise_cfg', 'clip_grad', 'accumulative_counts')
AMP_WRAPPER_KEYS = ('loss_scale', 'dtype')
PARAMWISE_KEYS = (
    *('custom_keys', 'bias_lr_mult', 'bias_decay_mult', 'norm_decay_mult', 'dwconv_decay_mult'),
    *('flat_decay_mult', 'dcn_offset_lr_mult', 'bypass_duplicate'),
)
ITERS_FORMULA_KEYS = ('constant', 'per_class', 'per_image')
CLIP_GRAD_KEYS = {'norm': ('max_norm', 'norm_type', 'error_if_nonfinite'), 'value': ('clip_value',)}


@dataclass(frozen=True)
class Phase:
    """One run of the optimizer, in mmengine's terms."""

    step: int
    name: str
    iters: int
    optim_wrapper: dict[str, Any]
    param_scheduler: list[dict[str, Any]]


def check_schedule(schedule: Mapping[str, Any], hook_phases: Collection[str] = ()) -> None:
    """Check every phase of `schedule`, also those that this scenario does not train."""
    check_keys(schedule, list(dict.fromkeys(['batch_size', *PHASES, *hook_phases])), 'schedule')
    if not _is_positive_integer(batch_size := schedule.get('batch_size', 1)):
        raise InputError(f'`schedule.batch_size` must be a positive integer, not {batch_size!r}.')
    for name, phase_cfg in schedule.items():
        if name != 'batch_size' and phase_cfg is not None:
            _check_phase(phase_cfg, f'schedule.{name}')


def plan_phase(
    schedule: Mapping[str, Any],
    name: str,
    *,
    step: int,
    num_classes: int,
    batch_size: int,
    num_images: int = 0,
    max_iters: int | None = None,
) -> Phase:
    """Resolve `schedule[name]` for a step of `num_classes` and `num_images`, at a total `batch_size`."""
    phase_cfg = schedule.get(name)
    if phase_cfg is None:
        raise InputError(f'The config has no `schedule.{name}`, which its scenario and method need.')
    optim_wrapper = {'type': 'OptimWrapper', **to_builtin(phase_cfg['optim_wrapper'])}
    optimizer = optim_wrapper['optimizer']
    batch_ratio = batch_size / schedule.get('batch_size', batch_size)
    # The linear rule for SGD; Adam normalizes its gradients, and follows the square root.
    lr_ratio = batch_ratio * optim_wrapper.get('accumulative_counts', 1)
    optimizer['lr'] = phase_cfg['lr'] * (math.sqrt(lr_ratio) if 'Adam' in optimizer['type'] else lr_ratio)

    configured_iters = _compute_iters(phase_cfg['iters'], num_classes, num_images)
    iters = max(round(configured_iters / batch_ratio), 1)
    iters = min(iters, max_iters or iters)
    warmup = phase_cfg.get('warmup') or {}
    warmup_iters = min(round(warmup.get('iters', 0) * iters / configured_iters), iters - 1)
    schedulers: list[dict[str, Any]] = []
    if warmup_iters > 1:
        start_factor = warmup.get('start_factor', 0.001)
        schedulers.append({'type': 'LinearLR', 'start_factor': start_factor, 'end': warmup_iters})
    if (decay := phase_cfg.get('decay')) == 'cosine':
        schedulers.append(
            {'type': 'CosineAnnealingLR', 'eta_min': 0, 'begin': warmup_iters, 'end': iters + 1}
        )
    elif decay:
        milestones = [max(round(fraction * iters), 1) for fraction in decay]
        schedulers.append({'type': 'MultiStepLR', 'gamma': 0.1, 'milestones': milestones})
    return Phase(step, name, iters, optim_wrapper, [{**item, 'by_epoch': False} for item in schedulers])


def _compute_iters(iters: Any, num_classes: int, num_images: int) -> float:
    if isinstance(iters, Mapping):
        counts = dict(zip(ITERS_FORMULA_KEYS, (1, num_classes, num_images), strict=True))
        return max(sum(factor * counts[key] for key, factor in iters.items()), 1)
    class_counts, iter_counts = zip(*sorted(map(tuple, _get_iter_points(iters))), strict=True)
    return float(np.interp(num_classes, class_counts, iter_counts))


def _check_iters(iters: Any, path: str) -> None:
    if isinstance(iters, Mapping):
        check_keys(iters, ITERS_FORMULA_KEYS, path)
        points: Any = [(1, factor) for factor in iters.values() if factor != 0]
    else:
        points = _get_iter_points(iters)
    if not points or not all(
        isinstance(point, list | tuple) and len(point) == 2 and all(map(_is_positive, point))
        for point in points
    ):
        raise InputError(
            f'`{path}` must be a positive number, pairs of classes added and iterations such as '
            f'[(1, 2500), (5, 10000)], or dict(constant=100, per_class=50, per_image=2), not {iters!r}.'
        )


def _check_phase(phase_cfg: Any, path: str) -> None:
    check_keys(phase_cfg, PHASE_KEYS, path)
    for key in ('iters', 'lr', 'optim_wrapper'):
        if phase_cfg.get(key) is None:
            raise InputError(f'The config has no `{path}.{key}`.')
    _check_iters(phase_cfg['iters'], f'{path}.iters')
    if not _is_positive(phase_cfg['lr']):
        raise InputError(f'`{path}.lr` must be a positive number, not {phase_cfg["lr"]!r}.')
    _check_optim_wrapper(phase_cfg['optim_wrapper'], path)
    _check_warmup(phase_cfg.get('warmup') or {}, f'{path}.warmup')
    decay = phase_cfg.get('decay')
    if decay not in (None, 'cosine') and not (
        isinstance(decay, list | tuple) and all(_is_positive(value) and value <= 1 for value in decay)
    ):
        raise InputError(
            f"`{path}.decay` must be 'cosine' or the fractions of the phase at which the learning rate is "
            f'divided by 10, such as [0.6, 0.9], not {decay!r}.'
        )


def _check_optim_wrapper(wrapper: Any, phase_path: str) -> None:
    path = f'{phase_path}.optim_wrapper'
    # Another type of wrapper has arguments of its own, and its constructor checks them.
    if not isinstance(wrapper, Mapping) or wrapper.get('type', 'OptimWrapper') == 'OptimWrapper':
        check_keys(wrapper, (*OPTIM_WRAPPER_KEYS, *AMP_WRAPPER_KEYS), path)
    optimizer = wrapper.get('optimizer')
    if not isinstance(optimizer, Mapping) or not isinstance(optimizer.get('type'), str):
        raise InputError(f"`{path}` must name an optimizer: optimizer=dict(type='SGD').")
    if 'lr' in optimizer:
        raise InputError(f'Set the learning rate as `{phase_path}.lr`, not as `{path}.optimizer.lr`.')
    if not _is_positive_integer(count := wrapper.get('accumulative_counts', 1)):
        raise InputError(f'`{path}.accumulative_counts` must be a positive integer, not {count!r}.')
    check_keys(wrapper.get('paramwise_cfg'), PARAMWISE_KEYS, f'{path}.paramwise_cfg')
    if isinstance(clip_grad := wrapper.get('clip_grad'), Mapping):
        threshold_key, *option_keys = CLIP_GRAD_KEYS.get(clip_grad.get('type', ''), CLIP_GRAD_KEYS['norm'])
        check_keys(clip_grad, ('type', threshold_key, *option_keys, 'foreach'), f'{path}.clip_grad')
        if not _is_positive(threshold := clip_grad.get(threshold_key)):
            raise InputError(f'`{path}.clip_grad.{threshold_key}` must be positive, not {threshold!r}.')


def _check_warmup(warmup: Any, path: str) -> None:
    check_keys(warmup, ('iters', 'start_factor'), path)
    iters, start_factor = warmup.get('iters', 0), warmup.get('start_factor', 1)
    if not ((iters == 0 or _is_positive(iters)) and _is_positive(start_factor) and start_factor <= 1):
        raise InputError(f'`{path}` needs `iters` >= 0 and 0 < `start_factor` <= 1, but is {warmup!r}.')


def _get_iter_points(iters: Any) -> list[Any] | tuple[Any, ...]:
    return iters if isinstance(iters, list | tuple) else [(1, iters)]


def _is_positive_integer(value: Any) -> bool:
    return type(value) is int and value > 0


def _is_positive(value: Any) -> bool:
    return type(value) in (int, float) and 0 < value < math.inf
