"""Checks a model or pipeline config from a file before mmengine acts on it.

A registry imports any dotted `type`, mmcv evaluates the `type` of an NMS, and some of mmdet's own classes
read files or run configs. So a file may name only parts that are known to compute and nothing else.
"""

from collections import Counter
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from mmengine.registry import Registry

from mmcis.models.families import INIT_KEYS, LABEL_KEYS, SUPPORTED_MODELS
from mmcis.registry import MODELS, TASK_UTILS, TRANSFORMS
from mmcis.utils.config_tree import iter_nested_dicts, remove_keys, to_builtin
from mmcis.utils.errors import InputError

MAX_DEPTH = 32
MAX_VALUES = 200_000
MAX_STRING_LENGTH = 10_000
MAX_SIDE = 8192
MAX_ANCHOR_SHAPES = 1024
MAX_MASK_UPSAMPLING = 256
#: Settings that decide how much memory a prediction takes, and that no weight's shape bounds.
MAX_SETTINGS = {
    'depths': 1024,
    'mask_feat_stride': 256,
    'mask_out_stride': 256,
    'mask_size': 512,
    'mask_stride': 256,
    'num_feats': 4096,
    'num_grids': 256,
    'num_outs': 64,
    'output_size': 256,
    'pad_size_divisor': 1024,
    'proto_kernel_sizes': 16,
    'sampling_ratio': 64,
    'scale_factor': 16,
    'scales_per_octave': 64,
    'size_divisor': 1024,
    'strides': 1024,
    'subdivision_steps': 8,
    'upsample_ratio': 16,
    'window_size': 64,
}
GEOMETRY = ('Resize', 'FixScaleResize', 'FixShapeResize', 'ResizeShortestEdge', 'Pad')

# A class from any other package is there because the user imported it.
_LIBRARY_PACKAGES = ('mmcis', 'mmcv', 'mmdet', 'mmengine', 'torch')
_MODEL_MODULES = (
    *('mmcis.models.', 'mmcv.cnn.bricks.', 'mmcv.ops.', 'torch.nn.'),
    *(f'mmdet.models.{name}.' for name in ('backbones', 'necks', 'roi_heads', 'layers', 'losses')),
    *(
        f'mmdet.models.task_modules.{name}.'
        for name in ('assigners', 'coders', 'prior_generators', 'samplers')
    ),
    *(
        f'mmdet.models.dense_heads.{name}_head'
        for name in (
            *('rpn', 'embedding_rpn', 'yolact', 'solo', 'solov2', 'condinst', 'boxinst', 'rtmdet_ins'),
            *('maskformer', 'mask2former'),
        )
    ),
    'mmdet.models.seg_heads.panoptic_fusion_heads.maskformer_fusion_head',
    'mmdet.models.data_preprocessors.',
    # SyncBN.
    'mmengine.utils.dl_utils.parrots_wrapper',
)
# These only build their parts. Others load a teacher's config and checkpoint, or a language model.
_DETECTOR_MODULES = tuple(
    f'mmdet.models.detectors.{name}'
    for name in (
        *('mask_rcnn', 'faster_rcnn', 'cascade_rcnn', 'htc', 'scnet', 'mask_scoring_rcnn', 'point_rend'),
        *('queryinst', 'maskformer', 'mask2former', 'rtmdet', 'solo', 'solov2', 'condinst', 'boxinst'),
        'yolact',
    )
)
#: The keys whose value is built from a registry, and the modules that may define it.
_TYPE_KEYS = {'type': _MODEL_MODULES, 'base_type': ('mmcis.models.',), 'detector_type': _DETECTOR_MODULES}
#: Backbones that the model zoo takes from another package.
_OPTIONAL_TYPES = ('mmpretrain.ConvNeXt',)
# Under these keys, a `type` is looked up in mmcv or in the FPG neck, not in a registry.
_UNREGISTERED_TYPES = {
    'nms': ('nms', 'soft_nms'),
    'roi_layer': ('RoIAlign', 'SimpleRoIAlign'),
    **dict.fromkeys(
        [f'{path}_trans' for path in ('same_up', 'same_down', 'output')]
        + [f'across_{path}_trans' for path in ('lateral', 'down', 'up', 'skip')],
        ('conv', 'interpolation_conv', 'last_conv'),
    ),
}
_LOADERS = ('LoadImageFromFile', 'LoadImageFromNDArray', 'LoadImage')


def copy_literal_tree(value: Any, description: str) -> Any:
    """Return a copy of `value`, which must be a tree of literals within the size limits."""
    pending, num_values = [(value, 0)], 0
    while pending:
        item, depth = pending.pop()
        if isinstance(item, Mapping) and all(isinstance(key, str | int) for key in item):
            children = list(item.values())
        elif isinstance(item, list | tuple):
            children = list(item)
        elif item is None or type(item) in (bool, int, float, str):
            children = []
        else:
            raise InputError(f'{description} holds something that is not a number, string, list or dict.')
        num_values += len(children)
        if (
            num_values > MAX_VALUES
            or depth > MAX_DEPTH
            or (isinstance(item, str) and len(item) > MAX_STRING_LENGTH)
        ):
            raise InputError(
                f'{description} is over the limit of {MAX_VALUES:,} values, {MAX_DEPTH} levels or '
                f'{MAX_STRING_LENGTH:,} characters in a string.'
            )
        pending += [(child, depth + 1) for child in children]
    return to_builtin(value)


def validate_model_cfg(model_cfg: Any, description: str) -> dict[str, Any]:
    """Return a copy of an incremental detector's config that is safe to build, but not to `init_weights`."""
    model_cfg = copy_literal_tree(model_cfg, description)
    if not isinstance(model_cfg, dict) or 'type' not in model_cfg:
        raise InputError(f'{description} names no detector.')
    _check_steps(model_cfg.get('steps'), description)
    module_cfgs = remove_keys(model_cfg, INIT_KEYS)
    if any(_has_type_pair(value) for key, value in module_cfgs.items() if key not in LABEL_KEYS):
        raise InputError(f'{description} has a part that is not a dict.')
    for key, cfg in iter_nested_dicts(module_cfgs):
        _check_settings(cfg, description)
        for type_key, modules in _TYPE_KEYS.items():
            # mmdet's upsampling layers and ResNet's plugins may omit the type, or give None.
            if (type_name := cfg.get(type_key)) is not None:
                _check_model_type(type_name, key, modules, description)
    return model_cfg


def _check_model_type(type_name: Any, key: Any, allowed_modules: tuple[str, ...], description: str) -> None:
    if key in _UNREGISTERED_TYPES:
        is_safe = type_name in _UNREGISTERED_TYPES[key]
    elif is_safe := type_name in _OPTIONAL_TYPES:
        if find_spec(package := type_name.partition('.')[0]) is None:
            raise InputError(f'{description} needs {type_name}. Run `pip install {package}`.')
    else:
        modules = [_find_module_name(type_name, registry) for registry in (MODELS, TASK_UTILS)]
        is_safe = any(modules) and all(
            module.startswith(allowed_modules) or _is_user_module(module) for module in modules if module
        )
    if not is_safe:
        raise InputError(f'{_create_type_error(description, type_name)} {SUPPORTED_MODELS}')


def _has_type_pair(value: Any) -> bool:
    """`dict()` would turn a list of pairs into a config that has not been checked."""
    if isinstance(value, dict):
        return any(map(_has_type_pair, value.values()))
    if not isinstance(value, list | tuple):
        return False
    return any(key in value[:1] for key in _TYPE_KEYS) or any(map(_has_type_pair, value))


def validate_pipeline(pipeline: Any, description: str) -> list[dict[str, Any]]:
    """Return a test pipeline that is safe to run: it loads a local image, transforms it and packs it."""
    pipeline = copy_literal_tree(pipeline, description)
    if not isinstance(pipeline, list | tuple) or not all(
        isinstance(transform, dict) for transform in pipeline
    ):
        raise InputError(f'{description} is not a list of transforms.')
    loader, transforms = {'type': 'LoadImageFromFile'}, []
    for transform in pipeline:
        if (name := get_type_name(transform)) in _LOADERS:
            # Its other options choose a storage backend, which may be remote.
            loader |= {
                key: transform[key] for key in ('to_float32', 'color_type', 'bit_depth') if key in transform
            }
        elif name not in ('LoadAnnotations', 'PackDetInputs'):
            transforms.append({**transform, 'type': name})
    for _, transform in iter_nested_dicts(transforms):
        _check_settings(transform, description)
        type_name = transform.get('type')
        if type_name not in (*GEOMETRY, 'Normalize', None) and not _is_user_module(
            _find_module_name(type_name, TRANSFORMS)
        ):
            raise _create_type_error(description, type_name)
        for key in ('scale', 'size', 'width', 'height'):
            # With the ratio kept, the longer side is only an upper bound.
            select_side = (
                min if key == 'scale' and type_name == 'Resize' and transform.get('keep_ratio') else max
            )
            if select_side(_get_magnitudes(transform.get(key)), default=0) > MAX_SIDE:
                raise InputError(
                    f'{description} has `{key}={transform[key]}`, over the limit of {MAX_SIDE} pixels.'
                )
    return [loader, *transforms, {'type': 'PackDetInputs'}]


def get_type_name(config: Mapping[str, Any]) -> str:
    """Return a config's `type`, without the scope or module of an OpenMMLab class."""
    type_name = str(config.get('type'))
    return type_name.rpartition('.')[2] if type_name.partition('.')[0] in _LIBRARY_PACKAGES else type_name


def _find_module_name(type_name: Any, registry: Registry) -> str | None:
    """Return the module that defines `type_name`. Unlike `Registry.get`, this imports no path."""
    if not isinstance(type_name, str):
        return None
    scope, _, name = type_name.rpartition('.')
    while registry is not None:
        registry.import_from_location()
        if scope in ('', registry.scope) and name in registry.module_dict:
            return registry.module_dict[name].__module__
        registry = registry.parent
    return None


def _is_user_module(module: str | None) -> bool:
    return module is not None and module.partition('.')[0] not in _LIBRARY_PACKAGES


def _create_type_error(description: str, type_name: Any) -> InputError:
    return InputError(
        f'{description} names {type_name!r}, which mmcis does not build from a checkpoint. If it is '
        'a class of your own, import the module that registers it first (`custom_imports`).'
    )


def _get_magnitudes(value: Any) -> list[float]:
    if isinstance(value, list | tuple):
        return [magnitude for item in value for magnitude in _get_magnitudes(item)]
    return [abs(value)] if isinstance(value, int | float) else []


def _check_settings(config: Mapping[Any, Any], description: str) -> None:
    for key, limit in MAX_SETTINGS.items():
        if max(_get_magnitudes(config.get(key)), default=0) > limit:
            raise InputError(f'{description} has `{key}={config[key]}`, over the limit of {limit}.')
    if (
        len(_get_magnitudes(config.get('ratios'))) * len(_get_magnitudes(config.get('scales')))
        > MAX_ANCHOR_SHAPES
    ):
        raise InputError(f'{description} is over the limit of {MAX_ANCHOR_SHAPES} anchor shapes.')
    factors, steps = (_get_magnitudes(config.get(key)) for key in ('scale_factor', 'subdivision_steps'))
    if max(factors, default=1) ** max(steps, default=0) > MAX_MASK_UPSAMPLING:
        raise InputError(f'{description} upsamples masks over the limit of {MAX_MASK_UPSAMPLING} times.')


def _check_steps(steps: Any, description: str) -> None:
    def is_list(value: Any) -> bool:
        return isinstance(value, list | tuple)

    # An update, or the removal of its classes, leaves a step empty.
    if not (
        is_list(steps)
        and any(steps)
        and all(is_list(step) and all(isinstance(n, str) for n in step) for step in steps)
    ):
        raise InputError(f'{description} does not list the class names of each step.')
    name, count = Counter(name for step in steps for name in step).most_common(1)[0]
    if count > 1:
        raise InputError(f'{description} has {count} classes named {name!r}. Classes are identified by name.')
