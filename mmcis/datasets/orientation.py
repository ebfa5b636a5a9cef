"""Rotates annotations that were drawn on an image's stored pixels to its upright orientation."""

from dataclasses import replace

import numpy as np
from pycocotools import mask as coco_mask

from mmcis.datasets.image_io import read_header
from mmcis.datasets.masks import transform_polygons
from mmcis.structures.annotations import ImageRecord, Mask
from mmcis.structures.rle import encode_mask

#: The EXIF orientations that change an image's size transpose it, and then step along (y, x) by these.
_AXIS_STEPS = {5: (1, 1), 6: (1, -1), 7: (-1, -1), 8: (-1, 1)}


def rotate_to_upright(image: ImageRecord) -> ImageRecord:
    header = read_header(image.path)
    if (image.height, image.width) == header.upright:
        return image
    (height, width), (y_step, x_step) = header.upright, _AXIS_STEPS[header.orientation]

    def rotate_mask(mask: Mask) -> Mask:
        if isinstance(mask, dict):
            return encode_mask(np.asarray(coco_mask.decode(mask), bool).T[::y_step, ::x_step])
        return transform_polygons(
            mask, [[0, x_step, width * (x_step < 0)], [y_step, 0, height * (y_step < 0)]]
        )

    instances = [
        replace(instance, mask=rotate_mask(instance.mask), size=header.upright)
        for instance in image.instances
    ]
    return replace(image, height=height, width=width, instances=instances)
