"""Turns a command's arguments into `dataset` configs."""

import logging
import os
from collections.abc import Sequence
from typing import Any

from mmengine.logging import print_log

from mmcis.datasets.checks import MAX_DUPLICATE_RATIO
from mmcis.datasets.duplicates import group_copies
from mmcis.datasets.loading import has_split, read_annotations
from mmcis.utils.errors import InputError

DEFAULT_HOLDOUT = 0.2

PathLike = str | os.PathLike
DatasetCfg = dict[str, Any]


def build_dataset_cfg(
    annotations: PathLike,
    images: PathLike | None = None,
    include: Sequence[Sequence[PathLike]] | None = None,
    crowds: str = 'auto',
) -> DatasetCfg:
    """Paths become absolute, so that a stored config works from any directory.

    Args:
        include: further annotations, each as (annotations,) or (annotations, images).
    """
    ann_files, directories = [], []
    for paths in [(annotations, images) if images else (annotations,), *(include or ())]:
        if isinstance(paths, str) or len(paths) not in (1, 2):
            raise InputError(f'--include takes ANNOTATIONS [IMAGES], not {paths}. Repeat it for each file.')
        ann_file, *directory = (os.path.abspath(os.path.expanduser(path)) for path in paths)
        if directory and not os.path.isdir(directory[0]):
            hint = ' To read it as further annotations, pass it with --include.'
            raise InputError(
                f'The image directory {paths[1]} '
                + (f'is a file.{hint}' if os.path.exists(directory[0]) else 'does not exist.')
            )
        ann_files.append(ann_file)
        directories.append(directory[0] if directory else None)
    return {
        'type': 'CocoDataset',
        'ann_file': ann_files if include else ann_files[0],
        'data_prefix': {'img': directories if include else directories[0]},
        'crowds': crowds,
    }


def build_train_val_cfgs(
    annotations: PathLike,
    images: PathLike | None = None,
    *,
    include: Sequence[Sequence[PathLike]] | None = None,
    val_annotations: PathLike | None = None,
    val_images: PathLike | None = None,
    holdout: float | None = None,
    allow_val_overlap: bool = False,
    crowds: str = 'auto',
) -> tuple[DatasetCfg, DatasetCfg]:
    """Validate on `val_annotations`, or `holdout`, or the export's own split, or else `DEFAULT_HOLDOUT`."""
    if val_images and not val_annotations:
        raise InputError('--val-images needs --val-annotations.')
    if holdout is not None and not 0 <= holdout < 1:
        raise InputError(f'--holdout must be at least 0 and less than 1, not {holdout}.')
    train = build_dataset_cfg(annotations, images, include, crowds)
    if val_annotations:
        val = build_dataset_cfg(val_annotations, val_images or images, None, crowds)
        return train, {**val, 'split': 'val'} if has_split(val, 'val') else val
    if holdout is None and has_split(train, 'train') and has_split(train, 'val'):
        val = {**train, 'split': 'val'}
        if not (problem := _find_split_problem(train, val, allow_val_overlap)):
            return train, val
        message = (
            f'The validation split of {annotations} is not used: {problem}. Training images are held out.'
        )
        print_log(message, 'current', logging.WARNING)
    if holdout == 0:
        return train, {'ann_file': None}
    share = holdout or DEFAULT_HOLDOUT
    return (
        {**train, 'holdout': {'share': share, 'part': 'train'}},
        {**train, 'holdout': {'share': share, 'part': 'val'}},
    )


def _find_split_problem(train_cfg: DatasetCfg, val_cfg: DatasetCfg, allow_overlap: bool) -> str | None:
    train, val = read_annotations(train_cfg), read_annotations(val_cfg, require_masks=False)
    if set(train.classes).isdisjoint(val.classes):
        return 'it has no mask of a training class'
    groups = group_copies(image.path for image in (*train.images, *val.images))
    train_groups = {groups[image.path] for image in train.images}
    copies = [image.file_name for image in val.images if groups[image.path] in train_groups]
    if len(copies) > MAX_DUPLICATE_RATIO * len(val.images) and not allow_overlap:
        return (
            f'{len(copies)} of its {len(val.images)} images, such as {copies[0]}, are training images or '
            'copies of them (--allow-val-overlap accepts that)'
        )
    return None
