"""Chooses an adapter's resolution and its number of augmentations from the training data."""

import math

import numpy as np
from mmdet.structures import SampleList

#: Three quarters of the objects keep at least this size, in pixels: two tokens, or four cells.
MIN_OBJECT_SIZE = 32
MIN_LONG_SIDE = 320
#: A view costs several cached iterations to compute, so training reads each about this many times.
READS_PER_VIEW, MAX_VIEWS = 6, 6


def fit_scale(samples: SampleList) -> float:
    """Return the lowest resolution, relative to the detector's input, that suits the objects of `samples`.

    It is at most 1, and no higher than the images' own resolution needs. It is a power of sqrt(2), so that
    adapters often share their resized inputs.
    """
    bboxes = np.concatenate([sample.gt_instances.bboxes.numpy() for sample in samples])
    if not len(bboxes):
        return 1.0
    object_size = np.quantile(np.sqrt((bboxes[:, 2:] - bboxes[:, :2]).prod(1)), 0.25)
    long_side = np.median([max(sample.img_shape[:2]) for sample in samples])
    enlargement = np.median([max(sample.get('scale_factor', (1, 1))) for sample in samples])
    scale = max(min(MIN_OBJECT_SIZE / max(object_size, 1), 1 / enlargement), MIN_LONG_SIDE / long_side)
    return round(2 ** (round(2 * math.log2(min(scale, 1))) / 2), 3)


def fit_num_views(num_samples: int, num_images: int) -> int:
    """Return how many augmentations of each image to cache, if training draws `num_samples` images in all."""
    return min(max(round(num_samples / (READS_PER_VIEW * num_images)), 1), MAX_VIEWS)
