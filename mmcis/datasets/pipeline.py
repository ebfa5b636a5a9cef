"""Builds a config's pipeline, with mmcis's loaders in place of mmdet's."""

import copy
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from mmcv.transforms import LoadImageFromFile, Normalize, RandomChoiceResize, RandomResize
from mmdet.datasets import transforms as mmdet

from mmcis.datasets.bit_depth import Pipeline, is_image_loader
from mmcis.datasets.transforms import ConvertToBitmapMasks, IgnoreEmptyMasks, LoadCompactMasks, LoadImage
from mmcis.registry import TRANSFORMS
from mmcis.utils.errors import InputError

DETERMINISTIC_TRANSFORMS = (
    *(LoadImage, LoadCompactMasks),
    *(mmdet.LoadAnnotations, mmdet.FilterAnnotations, mmdet.Resize, mmdet.Pad),
)
RESIZE_TRANSFORMS = (
    *(mmdet.Resize, mmdet.FixScaleResize, mmdet.FixShapeResize, mmdet.ResizeShortestEdge),
    *(RandomResize, RandomChoiceResize),
)
#: Transforms that use masks only through the methods of `CompactMasks`, or not at all.
_COMPACT_TRANSFORMS = (
    *DETERMINISTIC_TRANSFORMS,
    *RESIZE_TRANSFORMS,
    *(mmdet.RandomFlip, mmdet.RandomCrop, mmdet.MinIoURandomCrop, mmdet.Expand, mmdet.PackDetInputs),
    *(mmdet.PhotoMetricDistortion, mmdet.YOLOXHSVRandomAug, mmdet.Brightness, mmdet.Color, mmdet.Contrast),
    *(mmdet.Sharpness, mmdet.AutoContrast, mmdet.Equalize, Normalize),
)


def build_pipeline(pipeline: Pipeline, *, training: bool) -> list[Callable]:
    transforms: list[Callable] = []
    masks_are_compact = False
    for transform in map(_build_transform, pipeline):
        if masks_are_compact and type(transform) not in _COMPACT_TRANSFORMS:
            transforms.append(ConvertToBitmapMasks())
            masks_are_compact = False
        if training and isinstance(transform, mmdet.PackDetInputs):
            transforms.append(IgnoreEmptyMasks())
            transform.meta_keys = (*transform.meta_keys, 'ignored_labels')
        transforms.append(transform)
        if isinstance(transform, mmdet.LoadAnnotations):
            if training and not transform.with_mask:
                raise InputError("The training pipeline's LoadAnnotations needs with_mask=True.")
            transform.poly2mask = True  # Otherwise mmdet ignores every RLE instance.
            if type(transform) is mmdet.LoadAnnotations and transform.with_mask:
                transform.with_mask, masks_are_compact = False, True
                transforms.append(LoadCompactMasks())
    return transforms


def allow_negative_crops(transforms: list[Callable]) -> list[Callable]:
    """Return `transforms` for a negative image, every crop of which RandomCrop would otherwise discard."""
    copies = list(map(copy.copy, transforms))
    for transform in copies:
        if isinstance(transform, mmdet.RandomCrop):
            transform.allow_negative_crop = True
    return copies


@contextmanager
def seed_transforms(seed: int) -> Iterator[None]:
    """Seed the global generators that mmdet's transforms use, and restore their state afterward."""
    numpy_state, python_state = np.random.get_state(), random.getstate()
    np.random.seed(seed % 2**32)
    random.seed(int(seed))
    try:
        yield
    finally:
        np.random.set_state(numpy_state)
        random.setstate(python_state)


def _build_transform(cfg: Mapping[str, Any]) -> Any:
    arguments = dict(cfg)
    bit_depth = arguments.pop('bit_depth', None) if is_image_loader(cfg) else None
    # Without a scope, a transform that builds another would get mmcv's Resize, which skips masks.
    with TRANSFORMS.switch_scope_and_registry('mmcis'):
        try:
            transform = TRANSFORMS.build(arguments)
        except (AssertionError, KeyError, TypeError) as error:
            raise InputError(f'The transform {cfg} cannot be built: {error}') from error
    if hasattr(transform, 'get_indexes'):
        raise InputError(f'The transform {cfg["type"]} mixes several images, which is not supported.')
    if type(transform) is LoadImage or (
        type(transform) is LoadImageFromFile and transform.color_type == 'color'
    ):
        return LoadImage(to_float32=transform.to_float32, bit_depth=bit_depth)
    return transform
