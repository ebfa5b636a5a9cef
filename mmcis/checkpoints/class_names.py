"""Finds the class names of an mmdet checkpoint."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from mmengine.logging import print_log

from mmcis.checkpoints import mmdet_configs
from mmcis.checkpoints.validation import copy_literal_tree, get_type_name
from mmcis.utils.errors import InputError

MAX_CLASSES = 100_000


def find_class_names(
    num_classes: Any, meta: Mapping[str, Any], config: Mapping[str, Any], *, config_first: bool
) -> list[str]:
    """Return the name of each label, from the checkpoint's `meta` or from its `config`."""
    if type(num_classes) is not int or not 0 < num_classes <= MAX_CLASSES:
        raise InputError(f'Its num_classes={num_classes!r} is not between 1 and {MAX_CLASSES:,}.')
    dataset_cfgs = mmdet_configs.get_dataset_cfgs(config)
    config_sources = [source for cfg in dataset_cfgs for source in (cfg.get('metainfo'), cfg)]
    meta_sources = [meta.get('dataset_meta'), meta]
    sources = [*config_sources, *meta_sources] if config_first else [*meta_sources, *config_sources]
    name_lists = list(_iter_name_lists(sources))
    for names in name_lists or [_get_dataset_classes({get_type_name(cfg) for cfg in dataset_cfgs})]:
        if len(names) == num_classes:
            return _update_coco_names(names)
    if name_lists and len(names := name_lists[0]) < num_classes:
        message = f'The checkpoint has {num_classes} outputs and {len(names)} class names.'
        print_log(f'{message} The other outputs are named `unused <n>`.', 'current', logging.WARNING)
        return [*_update_coco_names(names), *(f'unused {label}' for label in range(len(names), num_classes))]
    raise InputError(
        f'It predicts {num_classes} classes, but does not say which. List them, in the order of their '
        'labels, as `test_dataloader.dataset.metainfo.classes` in its config.'
    )


def _iter_name_lists(sources: Sequence[Any]) -> Iterator[list[str]]:
    for source in sources:
        # mmdet 2 and early mmdet 3 wrote the key in uppercase.
        for key in ('classes', 'CLASSES') if isinstance(source, dict) else ():
            if names := copy_literal_tree(source.get(key), 'Its list of classes'):
                # `classes=('cat')` is a common mistake, and mmdet trains with it.
                yield [names] if isinstance(names, str) else [str(name) for name in names]


def _get_dataset_classes(type_names: set[str]) -> list[str]:
    """Return the default classes of an mmdet dataset type, if it is the only one in `type_names`."""
    from mmdet import datasets

    dataset_type = vars(datasets).get(next(iter(type_names))) if len(type_names) == 1 else None
    return list(getattr(dataset_type, 'METAINFO', {}).get('classes') or ())


def _update_coco_names(names: list[str]) -> list[str]:
    """Until April 2020 mmdet wrote COCO's names with underscores. Any other list is the user's spelling."""
    coco_names = {name.replace(' ', '_'): name for name in _get_dataset_classes({'CocoDataset'})}
    return [coco_names.get(name, name) for name in names] if coco_names.keys() <= set(names) else names
