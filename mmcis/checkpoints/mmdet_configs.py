"""Finds the config of an mmdet checkpoint, and reads a model and a pipeline from it in mmdet 3's terms."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmcis.checkpoints.config_parser import parse_config
from mmcis.checkpoints.model_zoo import MMDET_MIM_DIR
from mmcis.checkpoints.validation import copy_literal_tree, get_type_name
from mmcis.models.families import ModelFamily
from mmcis.utils.config_tree import iter_nested_dicts
from mmcis.utils.errors import InputError

# In mmdet 3, `PackDetInputs` does their work.
_FORMATTING_TRANSFORMS = ('Collect', 'DefaultFormatBundle', 'ImageToTensor', 'RandomFlip')


def load_named_config(path: str | os.PathLike) -> dict[str, Any]:
    """Load a config that the user names. Like any config file, it is run."""
    path = str(path)
    file = (
        MMDET_MIM_DIR / 'configs' / path.removeprefix('mmdet::') if path.startswith('mmdet::') else Path(path)
    )
    if not file.expanduser().is_file():
        raise InputError(f'There is no mmdet config {path}.')
    try:
        return Config.fromfile(file.expanduser()).to_dict()
    except (ImportError, KeyError, NameError, OSError, SyntaxError, TypeError) as error:
        raise InputError(f'Cannot load the mmdet config {path}: {error}') from error


def parse_embedded_config(meta: Mapping[str, Any]) -> dict[str, Any] | None:
    """Parse the config text in a checkpoint's metadata, which is mmdet 3's `cfg` or mmdet 2's `config`."""
    config = parse_config(meta.get('cfg', meta.get('config')))
    return config if config and 'model' in config else None


def get_dataset_cfgs(config: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return a config's datasets, out of their wrappers, with the test set first."""
    dataset_cfgs = []
    for split in ('test', 'val', 'train'):
        dataset = config.get(f'{split}_dataloader') or (config.get('data') or {}).get(split)
        for _, item in iter_nested_dicts(copy_literal_tree(_prune_dataset_cfg(dataset), 'Its dataset')):
            if 'pipeline' in item:
                dataset_cfgs.append(item)
    return dataset_cfgs


def _prune_dataset_cfg(dataset: Any, depth: int = 8) -> Any:
    """Keep only what is read of a dataset: its paths may be expressions, which are `Placeholder`s."""
    if isinstance(dataset, list | tuple) and dataset and depth:
        return _prune_dataset_cfg(dataset[0], depth - 1)
    if not isinstance(dataset, Mapping) or not depth:
        return None
    inner = _prune_dataset_cfg(dataset.get('dataset', dataset.get('datasets')), depth - 1)
    entries = {key: dataset[key] for key in ('pipeline', 'metainfo', 'classes') if key in dataset}
    return inner or {'type': str(dataset.get('type')), **entries}


def get_model_and_pipeline(
    config: Mapping[str, Any], family: ModelFamily
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    model = copy_literal_tree(config['model'], 'Its model')
    datasets = get_dataset_cfgs(config)
    if not datasets:
        raise InputError('Its config has no test pipeline, so the size of its images is unknown.')
    pipeline = [cfg for cfg in datasets[0]['pipeline'] if get_type_name(cfg) != 'LoadPanopticAnnotations']
    for _, cfg in iter_nested_dicts([model, pipeline]):
        if isinstance(cfg.get('type'), str):
            cfg['type'] = get_type_name(cfg)
    if 'data_preprocessor' not in model:
        for key in ('train_cfg', 'test_cfg'):
            model[key] = model.get(key) or copy_literal_tree(config.get(key), f'Its `{key}`')
        model['data_preprocessor'], pipeline = _upgrade_pipeline(pipeline)
        family.upgrade_mmdet2_cfg(model)
    return model, pipeline


def _upgrade_pipeline(pipeline: list[dict[str, Any]]) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """mmdet 2 normalizes and pads in the pipeline, inside a wrapper that holds the scale."""
    preprocessor: dict[str, Any] = {'type': 'DetDataPreprocessor'}
    upgraded = []
    for wrapper in pipeline:
        for transform in wrapper['transforms'] if wrapper['type'] == 'MultiScaleFlipAug' else [wrapper]:
            if transform['type'] == 'Normalize':
                preprocessor |= {
                    'mean': transform['mean'],
                    'std': transform['std'],
                    'bgr_to_rgb': transform.get('to_rgb', True),
                }
            elif transform['type'] == 'Pad' and transform.get('size_divisor'):
                preprocessor['pad_size_divisor'] = transform['size_divisor']
            elif transform['type'] == 'Resize':
                scale = wrapper.get('img_scale') or transform.get('img_scale')
                if scale and isinstance(scale[0], list | tuple):
                    scale = scale[0]
                size = {'scale': tuple(scale)} if scale else {'scale_factor': wrapper['scale_factor']}
                upgraded.append({'type': 'Resize', **size, 'keep_ratio': transform.get('keep_ratio', True)})
            elif transform['type'] not in _FORMATTING_TRANSFORMS:
                upgraded.append(transform)
    if 'mean' not in preprocessor:
        raise InputError('Its config does not say how pixels are normalized.')
    return preprocessor, upgraded
