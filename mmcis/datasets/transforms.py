"""mmcis's data transforms. The other transforms of a pipeline are mmdet's."""

from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmdet.structures.mask import BitmapMasks

from mmcis.datasets.compact_masks import CompactMasks
from mmcis.datasets.image_io import convert_to_uint8, read_image
from mmcis.registry import TRANSFORMS
from mmcis.structures.annotations import Instance
from mmcis.utils.errors import InputError


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Loads `img_path` in the orientation of its annotations. Replaces `LoadImageFromFile` in pipelines."""

    def __init__(self, *, to_float32: bool = False, bit_depth: int | None = None) -> None:
        if bit_depth is not None and (type(bit_depth) is not int or not 1 <= bit_depth <= 32):
            raise InputError(f'bit_depth={bit_depth!r} must be an integer from 1 to 32.')
        self.to_float32, self.bit_depth = to_float32, bit_depth

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size = (results['height'], results['width']) if 'height' in results else None
        image = read_image(results['img_path'], size, bit_depth=self.bit_depth)
        results['img'] = image.astype(np.float32) if self.to_float32 else image
        results['img_shape'] = results['ori_shape'] = image.shape[:2]
        return results


@TRANSFORMS.register_module()
class ConvertToUint8(BaseTransform):
    """Applies `bit_depth` after mmcv's loaders, on which mmdet's inference functions insist."""

    def __init__(self, *, bit_depth: int) -> None:
        self.bit_depth = bit_depth

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        results['img'] = convert_to_uint8(results['img'], self.bit_depth)
        return results


class LoadCompactMasks(BaseTransform):
    """Replaces the mask loading of `LoadAnnotations`, which allocates every mask at the image's size."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        size, instances = results['ori_shape'], results['instances']
        rles = (Instance('', instance['mask'], size).to_rle() for instance in instances)
        results['gt_masks'] = CompactMasks.from_rles(rles, *size)
        results['gt_ignore_flags'] = np.array([instance['ignore_flag'] for instance in instances], bool)
        return results


class ConvertToBitmapMasks(BaseTransform):
    """Precedes a transform that may modify or construct `BitmapMasks` directly."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if (masks := results.get('gt_masks')) is not None:
            results['gt_masks'] = BitmapMasks(masks.to_ndarray(), masks.height, masks.width)
        return results


class IgnoreEmptyMasks(BaseTransform):
    """Turns an object into an ignored region if resizing or cropping has left its mask without a pixel."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if 'gt_masks' in results:
            results['gt_ignore_flags'] = results['gt_ignore_flags'] | (results['gt_masks'].areas == 0)
        return results
