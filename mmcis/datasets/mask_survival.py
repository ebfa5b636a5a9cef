"""Checks before training that the pipeline's resizing does not erase the objects."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from mmcv.transforms import Compose

from mmcis.datasets.bit_depth import Pipeline
from mmcis.datasets.compact_masks import CompactMasks
from mmcis.datasets.pipeline import RESIZE_TRANSFORMS, build_pipeline, seed_transforms
from mmcis.datasets.sampler import select_evenly
from mmcis.structures.annotations import Annotations, Instance
from mmcis.utils.errors import InputError

MAX_EMPTY_RATIO = 0.2
MAX_INSTANCES_PER_CLASS = 200


def check_resized_masks(annotations: Annotations, classes: Sequence[str], pipeline: Pipeline) -> None:
    """Raise if resizing empties more than `MAX_EMPTY_RATIO` of a class's masks, and not only one."""
    transforms = build_pipeline(pipeline, training=True)
    resize = Compose([transform for transform in transforms if isinstance(transform, RESIZE_TRANSFORMS)])

    @cache
    def get_resized_shape(size: tuple[int, int]) -> tuple[int, int]:
        with seed_transforms(0):
            return resize({'img': np.zeros(size, np.uint8), 'img_shape': size})['img'].shape

    by_class: dict[str, list[Instance]] = {name: [] for name in classes}
    for image in annotations.images:
        for instance in image.instances:
            if instance.name in by_class and not instance.crowd:
                by_class[instance.name].append(instance)
    problems, sizes = [], Counter[tuple[int, int]]()
    for name, instances in by_class.items():
        sample = select_evenly(instances, MAX_INSTANCES_PER_CLASS)
        erased = [instance for instance in sample if _is_erased(instance, get_resized_shape(instance.size))]
        if len(erased) > MAX_EMPTY_RATIO * len(sample) and (len(erased) > 1 or len(sample) == 1):
            problems.append(f'{len(erased)} of {len(sample)} masks of {name!r}')
            sizes.update(instance.size for instance in erased)
    if problems:
        (height, width), _ = sizes.most_common(1)[0]
        new_height, new_width = get_resized_shape((height, width))
        raise InputError(
            f'{annotations.source}: {", ".join(problems)} are empty after resizing, so they cannot be '
            f'learned. The objects are too small for a pipeline that resizes {width} x {height} images to '
            f'{new_width} x {new_height}. Cut the images into tiles, or increase the `scale` of Resize in '
            'the training and validation pipelines.'
        )


def _is_erased(instance: Instance, shape: tuple[int, int]) -> bool:
    if shape[0] >= instance.size[0] and shape[1] >= instance.size[1]:
        return False
    return not CompactMasks.from_rles([instance.to_rle()], *instance.size).resize(shape).areas[0]
