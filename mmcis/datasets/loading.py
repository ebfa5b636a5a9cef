"""Reads the annotations that a `dataset` config describes. Imports no torch."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from mmcis.datasets.discovery import open_export, select_reader
from mmcis.datasets.download.sources import get_download_hint
from mmcis.datasets.holdout import split_holdout
from mmcis.datasets.merging import merge_annotations
from mmcis.datasets.readers import ANNOTATION_READERS, ReaderOptions
from mmcis.datasets.readers.image_paths import set_file_names
from mmcis.datasets.readers.unsupported_formats import format_unsupported_error
from mmcis.datasets.repairs import CROWD_MODES, check_has_masks, repair_annotations
from mmcis.datasets.splits import SPLITS, parse_split
from mmcis.structures.annotations import Annotations
from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys

KEYS = (
    'type',
    'data_root',
    'ann_file',
    'data_prefix',
    'pipeline',
    'indices',
    'filter_cfg',
    'holdout',
    'crowds',
    'split',
)
#: These affect the implementation of mmdet's datasets, not their content.
_IGNORED_KEYS = ('_scope_', 'test_mode', 'lazy_init', 'serialize_data', 'max_refetch', 'metainfo')
#: Accepted only with their default, None or False.
_MMDET_OPTIONS = ('backend_args', 'file_client_args', 'proposal_file', 'return_classes', 'caption_prompt')


def read_annotations(dataset_cfg: Mapping[str, Any], *, require_masks: bool = True) -> Annotations:
    """Read `train_dataloader.dataset` or `val_dataloader.dataset`.

    Args:
        require_masks: reject a file without any object that has a mask.
    """
    _validate_dataset_cfg(dataset_cfg)
    annotations = _select_images(_read_files(dataset_cfg, require_masks), dataset_cfg)
    holdout = dataset_cfg.get('holdout')
    if holdout is None:
        return annotations
    train, val = split_holdout(
        annotations, holdout['share'], holdout.get('seed', 0), groups=holdout.get('groups', True)
    )
    return train if holdout['part'] == 'train' else val


def has_split(dataset_cfg: Mapping[str, Any], split: str) -> bool:
    """Return whether every `ann_file` has `split`. One without splits counts as a training split."""
    for path, options in _iter_sources(dataset_cfg):
        with _prefix_errors(path):
            if split not in open_export(path, options, _get_type(dataset_cfg)).files_by_split:
                return False
    return True


def _read_files(cfg: Mapping[str, Any], require_masks: bool) -> Annotations:
    parts = [part for path, options in _iter_sources(cfg) for part in _read_export(path, options, cfg)]
    annotations = merge_annotations(parts)
    if require_masks:
        with _prefix_errors(annotations.source):
            check_has_masks(annotations)
    return annotations


def _iter_sources(cfg: Mapping[str, Any]) -> Iterator[tuple[Path, ReaderOptions]]:
    data_root, prefixes = _parse_path(cfg.get('data_root')), cfg.get('data_prefix') or {}
    ann_files, directories = _to_list(cfg['ann_file']), _to_list(prefixes.get('img'))
    if len(directories) not in (1, len(ann_files)):
        raise InputError(
            f'`dataset.data_prefix.img` has {len(directories)} directories, but `dataset.ann_file` has '
            f'{len(ann_files)} paths. Give one for all, or one for each.'
        )
    for ann_file, directory in zip(map(_parse_path, ann_files), cycle(directories)):
        reader = select_reader(data_root / ann_file, _get_type(cfg))
        path = reader.locate_file(data_root, ann_file)
        if not os.path.exists(path):
            raise InputError(f'The annotation file {path} does not exist. {get_download_hint(path)}')
        data_prefix = {
            key: _parse_path(value)
            for key, value in {**prefixes, 'img': directory}.items()
            if value is not None
        }
        # A command passes `img=None`, and no `data_root`: its working directory is no image directory.
        root = (
            path.parent if 'img' in prefixes and directory is None and not cfg.get('data_root') else data_root
        )
        yield path, ReaderOptions(root, data_prefix, cfg.get('crowds') or 'auto')


def _read_export(path: Path, options: ReaderOptions, cfg: Mapping[str, Any]) -> Iterator[Annotations]:
    with _prefix_errors(path):
        export = open_export(path, options, _get_type(cfg))
        options = replace(export.options, split=export.select_split(parse_split(cfg.get('split') or '')))
    for file in export.files_by_split[options.split]:
        source = path / file.relative_to(options.export_root) if options.export_root else path
        with _prefix_errors(source):
            annotations = repair_annotations(export.reader.read_file(file, options), options.crowds)
            if outside := [image.path for image in annotations.images if not options.is_allowed(image.path)]:
                raise InputError(f'its image {outside[0]} is outside the archive. Pass the image directory.')
        directory = Path(os.path.abspath(annotations.image_directory))
        if options.image_directory and Path(os.path.abspath(options.image_directory)) in directory.parents:
            annotations.image_directory = str(options.image_directory)
            set_file_names(annotations.images, options.image_directory)
        has_other_splits = any(
            file in files for split, files in export.files_by_split.items() if split != options.split
        )
        yield replace(annotations, source=f'{source} ({options.split})' if has_other_splits else str(source))


@contextmanager
def _prefix_errors(source: str | Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f'{source} cannot be read: {error}.') from None
    except InputError as error:
        # Why a file is not in one format matters less than which format it is in.
        message = format_unsupported_error([Path(source)]) if os.path.isfile(source) else None
        raise InputError(f'{source}: {message or error}') from None


def _select_images(annotations: Annotations, cfg: Mapping[str, Any]) -> Annotations:
    """Apply mmdet's `filter_cfg.min_size` and `indices`."""
    images, skipped = annotations.images, dict(annotations.skipped)
    min_size = 0 if cfg.get('test_mode') else (cfg.get('filter_cfg') or {}).get('min_size', 0)
    filtered = [image for image in images if min(image.height, image.width) >= min_size]
    skipped['images under `filter_cfg.min_size`'] = len(images) - len(filtered)
    indices = cfg.get('indices')
    if indices is None:
        selected = filtered
    elif type(indices) is int:
        selected = filtered[:indices] if indices >= 0 else filtered[indices:]
    elif isinstance(indices, list | tuple) and all(
        type(i) is int and 0 <= i < len(filtered) for i in indices
    ):
        selected = [filtered[i] for i in dict.fromkeys(indices)]
    else:
        raise InputError(f'`dataset.indices` must be a count, or a list of indices below {len(filtered)}.')
    skipped['images outside `indices`'] = len(filtered) - len(selected)
    if images and not selected:
        raise InputError(f'`indices` and `filter_cfg` select no image of {annotations.source}.')
    return replace(
        annotations, images=selected, skipped={reason: count for reason, count in skipped.items() if count}
    )


def _parse_path(value: Any) -> Path:
    # `--cfg-options` parses a directory named 2024 as a number.
    return Path(os.path.expanduser('' if value is None else str(value)))


def _to_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _get_type(cfg: Mapping[str, Any]) -> str:
    return str(cfg.get('type', 'CocoDataset')).removeprefix('mmdet.')


def _validate_dataset_cfg(cfg: Mapping[str, Any]) -> None:
    if _get_type(cfg) not in ANNOTATION_READERS.module_dict:
        raise InputError(
            f'`dataset.type` must be one of {", ".join(sorted(ANNOTATION_READERS.module_dict))}, '
            f'not {cfg["type"]!r}. '
            'Wrappers such as RepeatDataset are not needed: `schedule` counts iterations, not epochs.'
        )
    check_keys({key: cfg[key] for key in cfg if key not in _IGNORED_KEYS + _MMDET_OPTIONS}, KEYS, 'dataset')
    for key in _MMDET_OPTIONS:
        if cfg.get(key) not in (None, False):
            raise InputError(f'`dataset.{key}` is not supported. The supported keys are: {", ".join(KEYS)}.')
    for key in ('data_prefix', 'filter_cfg', 'holdout', 'metainfo'):
        if not isinstance(cfg.get(key), Mapping | None):
            raise InputError(f'`dataset.{key}` must be a dict, not {cfg[key]!r}.')
    if not cfg.get('ann_file'):
        raise InputError('`dataset.ann_file` must be a file, a directory or a zip, or a list of them.')
    if cfg.get('split') is not None and not parse_split(str(cfg['split'])):
        raise InputError(f'The split must be one of {", ".join(SPLITS)}, not {cfg["split"]!r}.')
    if cfg.get('crowds') not in (None, *CROWD_MODES):
        raise InputError(f'`dataset.crowds` must be one of {", ".join(CROWD_MODES)}, not {cfg["crowds"]!r}.')
    if any(str(key).lower() == 'classes' for key in cfg.get('metainfo') or ()):
        raise InputError(
            'Remove `dataset.metainfo.classes`: classes come from the annotation file. To select or order '
            "them, write `scenario = dict(order=['cat', 'dog', ...])` (`scenario.order`)."
        )
    if set(cfg.get('data_prefix') or ()) - {'img', 'seg', 'sub_data_root'}:
        raise InputError("`dataset.data_prefix` takes the image directory as dict(img='train/').")
    for key, value in (cfg.get('filter_cfg') or {}).items():
        if not ((key == 'filter_empty_gt' and value) or (key == 'min_size' and type(value) is int)):
            raise InputError(
                f'`dataset.filter_cfg.{key}={value!r}` is not supported; only `min_size` is. To train on '
                'images without annotations, set `train_dataloader.negative_ratio`.'
            )
    holdout = cfg.get('holdout')
    if holdout is not None and not (
        set(holdout) <= {'share', 'part', 'seed', 'groups'}
        and holdout.get('part') in ('train', 'val')
        and type(holdout.get('share')) is float
        and 0 < holdout['share'] < 1
        and type(holdout.get('seed', 0)) is int
    ):
        raise InputError(
            "`dataset.holdout` must be like dict(share=0.2, part='train'), with `share` between 0 and 1 and "
            f"`part` 'train' or 'val', not {dict(holdout)}."
        )
