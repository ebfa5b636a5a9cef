"""Splits a dataset into a training and a validation part."""

import random
from collections import Counter
from dataclasses import replace

from mmcis.datasets.duplicates import group_copies
from mmcis.structures.annotations import Annotations
from mmcis.utils.errors import InputError


def split_holdout(
    annotations: Annotations, ratio: float, seed: int = 0, *, groups: bool = True
) -> tuple[Annotations, Annotations]:
    """Split the images deterministically into (train, val). All copies of an image go to the same part.

    Every class keeps a training image. Starting with the rarest class, each also gets a validation image
    if it has another for training, even if that exceeds `ratio`.

    Args:
        groups: if False, copies are split like distinct images, as in a work directory of format 1.
    """
    images = annotations.images
    paths = [image.path for image in images]
    group_by_path = group_copies(paths) if groups else {path: path for path in paths}
    classes_by_group: dict[str, set[str]] = {}
    for image in images:
        classes_by_group.setdefault(group_by_path[image.path], set()).update(image.get_class_names())
    order = list(classes_by_group)
    random.Random(seed).shuffle(order)
    train_counts = Counter(name for group in order for name in classes_by_group[group])
    val_groups: set[str] = set()
    val_classes: set[str] = set()

    def move_to_val(group: str) -> None:
        if group not in val_groups and all(train_counts[name] > 1 for name in classes_by_group[group]):
            val_groups.add(group)
            val_classes.update(classes_by_group[group])
            train_counts.subtract(classes_by_group[group])

    for name in sorted(annotations.classes, key=lambda name: (train_counts[name], name)):
        for group in order:
            if name in val_classes:
                break
            if name in classes_by_group[group]:
                move_to_val(group)
    for group in order:
        if len(val_groups) < round(ratio * len(order)):
            move_to_val(group)
    if not val_classes:
        raise InputError(
            f'{annotations.source} has too few labeled images for a holdout: each of its {len(order)} '
            'distinct images is unlabeled or the only one of some class. Label more images, or give a '
            'validation file.'
        )
    train_images = [image for image in images if group_by_path[image.path] not in val_groups]
    val_images = [image for image in images if group_by_path[image.path] in val_groups]
    return replace(annotations, images=train_images), replace(
        annotations, images=val_images, skipped={}, repaired={}
    )
