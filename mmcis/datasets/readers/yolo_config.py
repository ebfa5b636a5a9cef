"""Parses a YOLO dataset's `data.yaml`, or its plain list of class names."""

import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from mmcis.datasets.readers.files import read_text
from mmcis.datasets.splits import parse_split
from mmcis.utils.errors import InputError

YAML_SUFFIXES = ('.yaml', '.yml')
#: Label Studio and LabelImg write the first, and Darknet and CVAT the second.
CLASS_LIST_NAMES = ('classes.txt', 'obj.names')
MAX_CONFIG_BYTES = 2**20

_NULLS = (None, '', '~', 'null', 'None')


@dataclass
class YoloConfig:
    names: dict[int, str]
    #: The value of `path`, to which the splits are relative.
    root: str = ''
    #: Each split's directories and image lists.
    references: dict[str, list[str]] = field(default_factory=dict)


def read_yolo_config(path: Path) -> YoloConfig:
    if path.suffix.lower() not in YAML_SUFFIXES:
        return YoloConfig(_read_class_list(path))
    try:
        # BaseLoader keeps scalars as strings, so that the classes `no` and `010` keep their names.
        data = yaml.load(read_text(path, MAX_CONFIG_BYTES), yaml.BaseLoader)
    except (RecursionError, yaml.YAMLError) as error:
        raise InputError(f'this is not valid YAML: {" ".join(str(error).split())}.') from None
    if not isinstance(data, dict) or data.get('names') in _NULLS:
        raise InputError("it has no `names`, the class names of a YOLO dataset's data.yaml.")
    if 'kpt_shape' in data:
        raise InputError(
            'it has `kpt_shape`, so its rows are keypoints, not masks. Export YOLO segmentation.'
        )
    names = _parse_names(data['names'], path.parent)
    num_classes = data.get('nc')
    if isinstance(num_classes, str) and num_classes not in (*_NULLS, str(len(names)), str(max(names) + 1)):
        raise InputError(f'it has `nc` {num_classes:.20}, but {len(names)} `names`. Correct one of them.')
    config = YoloConfig(names, ''.join(_parse_paths(data, 'path')[:1]))
    for key, value in data.items():
        # CVAT lists each subset as `<subset>: <subset>.txt`.
        split = parse_split(key) or ('train' if value == f'{key}.txt' and key != 'names' else None)
        if split and (references := _parse_paths(data, key)):
            config.references.setdefault(split, []).extend(references)
    return config


def _parse_paths(data: dict[str, Any], key: str) -> list[str]:
    values = data[key] if isinstance(data.get(key), list) else [data.get(key)]
    if not all(isinstance(value, str | None) and '\0' not in (value or '') for value in values):
        raise InputError(f'its `{key}` must be a path or a list of paths.')
    return [value.replace('\\', '/') for value in values if value not in _NULLS]


def _parse_names(value: Any, directory: Path) -> dict[int, str]:
    if isinstance(value, str) and (directory / Path(value).name).is_file():
        return _read_class_list(directory / Path(value).name)
    pairs = list(
        enumerate(value) if isinstance(value, list) else value.items() if isinstance(value, dict) else ()
    )
    if not pairs or not all(
        re.fullmatch('[0-9]{1,9}', str(key)) and isinstance(name, str) for key, name in pairs
    ):
        raise InputError('its `names` must be a list of class names, or a mapping from class ids to names.')
    return {int(key): unicodedata.normalize('NFC', name) for key, name in pairs}


def _read_class_list(path: Path) -> dict[int, str]:
    names = [
        unicodedata.normalize('NFC', line.strip())
        for line in read_text(path, MAX_CONFIG_BYTES).strip().splitlines()
    ]
    if not names or not all(names):
        raise InputError(f'{path.name} must have one class name per line, and no empty line between them.')
    return dict(enumerate(names))
