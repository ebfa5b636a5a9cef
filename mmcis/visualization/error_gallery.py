"""Thumbnails of a record's worst errors, each cropped to its object."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pycocotools import mask as coco_mask

from mmcis.structures.annotations import ImageRecord
from mmcis.visualization.drawing import draw_mask
from mmcis.visualization.error_context import DETECTION_COLOR, LABEL_COLOR
from mmcis.visualization.samples import encode_thumbnail

THUMBNAIL_SIZE = 280
#: A crop's side is this multiple of the object's, and at least this fraction of the image's.
CROP_SCALE, MIN_CROP_RATIO = 1.6, 0.2
OPACITY = 0.2


def draw_error(pixels: np.ndarray, image: ImageRecord, example: Mapping[str, Any]) -> str:
    """Return a base64 WebP of the RGB `pixels` around one error, with its label, its detection or both."""
    layers = []
    if example['instance_index'] is not None:
        layers.append((image.instances[example['instance_index']].to_rle(), LABEL_COLOR))
    if 'mask' in example:
        layers.append((example['mask'], DETECTION_COLOR))
    x, y, width, height = coco_mask.toBbox(coco_mask.merge([rle for rle, _ in layers])).tolist()
    side = max(CROP_SCALE * max(width, height), MIN_CROP_RATIO * max(image.height, image.width))
    window = (
        _center_slice(y + height / 2, side, image.height),
        _center_slice(x + width / 2, side, image.width),
    )
    canvas = np.array(pixels[window], order='C')
    thickness = max(1, round(max(canvas.shape[:2]) / 150))
    for rle, color in layers:
        draw_mask(canvas, coco_mask.decode(rle)[window], color, thickness, OPACITY)
    return encode_thumbnail(canvas, THUMBNAIL_SIZE)


def _center_slice(center: float, length: float, limit: int) -> slice:
    size = min(max(round(length), 1), limit)
    start = int(np.clip(round(center - size / 2), 0, limit - size))
    return slice(start, start + size)
