"""Merges the annotations of several files into one dataset."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pycocotools import mask as coco_mask

from mmcis.datasets.duplicates import find_identical_files
from mmcis.datasets.orientation import rotate_to_upright
from mmcis.datasets.readers.image_paths import set_file_names
from mmcis.datasets.repairs import check_spellings
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError

#: The mask IoU from which two files' instances of one class are one object.
SAME_OBJECT_IOU = 0.5

SHARED_IMAGE = 'images that several files label, merged'
REPLACED_INSTANCE = "instances replaced by a later file's mask of the same object"
UNDECLARED_CLASS = "images that are no negatives for another file's classes, which their own file lacks"


def merge_annotations(parts: Sequence[Annotations]) -> Annotations:
    """Match classes by name and images by content. Images are numbered from 1."""
    if len(parts) == 1:
        return parts[0]
    categories = tuple(dict.fromkeys(name for part in parts for name in part.categories))
    check_spellings(categories)
    repaired = sum((Counter(part.repaired) for part in parts), Counter[str]())
    originals = find_identical_files(image.path for part in parts for image in part.images)
    images: list[ImageRecord] = []
    indices: dict[str, int] = {}
    for part in parts:
        first_index = len(images)
        declared = frozenset([*part.categories, *part.category_ids])
        is_partial = not declared.issuperset(categories)
        for image in part.images:
            # Whoever labeled this file did not look for the classes that it does not declare.
            if is_partial and image.verified_absent is None:
                image = replace(image, verified_absent=declared)
            index = indices.setdefault(originals[image.path], len(images))
            if index < first_index:
                images[index] = _merge_images(images[index], image, repaired)
            else:
                images.append(image)
    repaired[UNDECLARED_CLASS] = sum(not all(map(image.is_verified, categories)) for image in images)
    directory = os.path.commonpath([os.path.abspath(part.image_directory) for part in parts])
    images = [replace(image, id=image_id) for image_id, image in enumerate(images, 1)]
    set_file_names(images, directory)
    return Annotations(
        images,
        categories,
        skipped=dict(sum((Counter(part.skipped) for part in parts), Counter[str]())),
        source=' + '.join(part.source for part in parts),
        repaired=dict(+repaired),
        category_ids={name: category_id for category_id, name in enumerate(categories, 1)},
        image_directory=directory,
    )


def _merge_images(earlier: ImageRecord, later: ImageRecord, repaired: Counter[str]) -> ImageRecord:
    if (earlier.height, earlier.width) != (later.height, later.width):
        if (earlier.height, earlier.width) != (later.width, later.height):
            raise InputError(
                f'The annotation files give {later.path} two sizes: {earlier.width} x {earlier.height} and '
                f'{later.width} x {later.height}.'
            )
        earlier, later = rotate_to_upright(earlier), rotate_to_upright(later)
    kept = _remove_replaced(earlier.instances, later.instances)
    repaired.update({SHARED_IMAGE: 1, REPLACED_INSTANCE: len(earlier.instances) - len(kept)})
    first_absent, second_absent = earlier.verified_absent, later.verified_absent
    return replace(
        earlier,
        instances=kept + later.instances,
        not_exhaustive=earlier.not_exhaustive | later.not_exhaustive,
        verified_absent=None
        if first_absent is None or second_absent is None
        else first_absent | second_absent,
        num_skipped=earlier.num_skipped + later.num_skipped,
    )


def _remove_replaced(earlier: list[Instance], later: list[Instance]) -> list[Instance]:
    if not (earlier and later):
        return earlier
    earlier_rles, later_rles = (
        [instance.to_rle() for instance in instances] for instances in (earlier, later)
    )
    is_same_object = coco_mask.iou(earlier_rles, later_rles, [0] * len(later)) >= SAME_OBJECT_IOU
    return [
        instance
        for instance, row in zip(earlier, is_same_object, strict=True)
        if not any(
            later[index].name == instance.name and later[index].crowd <= instance.crowd
            for index in row.nonzero()[0]
        )
    ]
