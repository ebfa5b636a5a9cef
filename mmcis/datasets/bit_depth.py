"""The bit depth of a dataset, and its record in a pipeline, through which it reaches the checkpoint."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mmcis.datasets.image_io import decode_image, is_8_bit, measure_bit_depth
from mmcis.datasets.sampler import select_evenly
from mmcis.structures.annotations import Annotations

MAX_HEADERS, MAX_DECODED_IMAGES = 5000, 200

Pipeline = Sequence[Mapping[str, Any]]


def infer_bit_depth(annotations: Annotations) -> int | None:
    """Return the greatest bit depth in a sample of the images that are not uint8, or None if all are."""
    paths = [
        image.path for image in select_evenly(annotations.images, MAX_HEADERS) if not is_8_bit(image.path)
    ]
    decoded = map(decode_image, select_evenly(paths, MAX_DECODED_IMAGES))
    return max((measure_bit_depth(pixels) for pixels in decoded if pixels.dtype != np.uint8), default=None)


def get_bit_depth(pipeline: Pipeline) -> int | None:
    return next((transform.get('bit_depth') for transform in pipeline if is_image_loader(transform)), None)


def set_bit_depth(pipeline: Pipeline, bit_depth: int | None) -> list[Mapping[str, Any]]:
    """Return `pipeline` with `bit_depth`, unless that is None, in its image loader."""
    return [
        {**transform, 'bit_depth': bit_depth} if bit_depth and is_image_loader(transform) else transform
        for transform in pipeline
    ]


def is_image_loader(transform: Mapping[str, Any]) -> bool:
    return str(transform.get('type')).rpartition('.')[2] in ('LoadImageFromFile', 'LoadImage')
