"""What mmdet's own tools expect of a config and of a checkpoint's metadata."""

from collections.abc import Mapping, Sequence
from typing import Any

import cv2

from mmcis.models.families import INIT_KEYS
from mmcis.utils.config_tree import remove_keys
from mmcis.utils.palette import get_class_color

#: Three channels, in the file's own data type.
_DEEP_COLOR = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH


def build_dataset_meta(classes: Sequence[str]) -> dict[str, Any]:
    return {'classes': tuple(classes), 'palette': [get_class_color(label) for label in range(len(classes))]}


def build_inference_config(
    model: Mapping[str, Any], pipeline: Sequence[Mapping[str, Any]], classes: Sequence[str], *, scope: str
) -> dict[str, Any]:
    """Return a config with all that `init_detector`, `inference_detector` and `DetInferencer` read."""
    dataset = {
        'type': 'CocoDataset',
        'test_mode': True,
        'metainfo': build_dataset_meta(classes),
        'pipeline': _expand_bit_depth(pipeline, scope),
    }
    return {
        'default_scope': scope,
        'model': remove_keys(model, INIT_KEYS),
        'test_dataloader': {'batch_size': 1, 'dataset': dataset},
        'visualizer': {'type': 'DetLocalVisualizer', 'name': 'visualizer'},
    }


def _expand_bit_depth(pipeline: Sequence[Mapping[str, Any]], scope: str) -> list[Mapping[str, Any]]:
    """Replace the loader's `bit_depth`, which mmcv's loader rejects, with a transform that `scope` has."""
    loader, transforms = dict(pipeline[0]), pipeline[1:]
    if not (bit_depth := loader.pop('bit_depth', None)):
        return [loader, *transforms]
    # Unlike the stock transform, mmcis's leaves an 8-bit image as it is.
    mmcis_transform = {'type': 'mmcis.ConvertToUint8', 'bit_depth': bit_depth}
    scaling = mmcis_transform if scope == 'mmcis' else _build_scaling_transform(bit_depth)
    return [{'type': loader['type'], 'color_type': _DEEP_COLOR}, scaling, *transforms]


def collapse_bit_depth(pipeline: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Invert `_expand_bit_depth`, so that an exported model that is imported again is scaled only once."""
    for bit_depth in range(1, 33) if pipeline[0].get('color_type') == _DEEP_COLOR else ():
        if pipeline[1] == _build_scaling_transform(bit_depth):
            loader = {key: value for key, value in pipeline[0].items() if key != 'color_type'}
            return [{**loader, 'bit_depth': bit_depth}, *pipeline[2:]]
    return pipeline


def _build_scaling_transform(bit_depth: int) -> dict[str, Any]:
    # A depth of 1 is floating-point data in [0, 1].
    divisor = 1 / 255 if bit_depth == 1 else 2.0 ** (bit_depth - 8)
    return {'type': 'Normalize', 'mean': [0, 0, 0], 'std': [divisor] * 3, 'to_rgb': False}
