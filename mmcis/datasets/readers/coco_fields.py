"""Loads COCO JSON, and parses its fields in the types that different tools give them."""

import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from mmcis.datasets.masks import compact_polygons
from mmcis.datasets.readers.files import parse_json_file
from mmcis.datasets.readers.geometry import build_rectangle
from mmcis.utils.errors import InputError


class Entry(NamedTuple):
    """An element of `images`, `annotations` or `categories`. `location` is like 'images[3]'."""

    location: str
    fields: dict[str, Any]

    def parse_id(self, key: str) -> str:
        if (value := normalize_id(self.fields.get(key))) is None:
            raise self._build_error(key, 'an integer or a string')
        return value

    def get_original_id(self) -> int | str:
        value = self.fields['id']
        return value if isinstance(value, str) else int(value)

    def parse_ids(self, key: str) -> list[str | None]:
        if not isinstance(values := self.fields.get(key) or [], list):
            raise self._build_error(key, 'a list of ids')
        return list(map(normalize_id, values))

    def has_name(self, key: str) -> bool:
        value = self.fields.get(key)
        return (
            type(value) in (int, str)
            and bool(str(value).strip())
            and not re.search('[\0\ud800-\udfff]', str(value))
        )

    def parse_name(self, key: str) -> str:
        if not self.has_name(key):
            raise self._build_error(key, 'a name')
        return str(self.fields[key])

    def parse_side(self, key: str) -> int:
        """Return a height or width, or 0 if the entry has none."""
        with suppress(OverflowError, TypeError, ValueError):
            value = float(self.fields.get(key) or 0)
            if value >= 0 and value.is_integer():
                return int(value)
        raise self._build_error(key, 'an integer number of pixels')

    def parse_flag(self, key: str) -> bool:
        value = self.fields.get(key)
        if isinstance(value, str):
            value = value.strip().lower()
        if value in (None, 0, '', '0', 'false'):
            return False
        if value in (1, '1', 'true'):
            return True
        raise self._build_error(key, '0 or 1')

    def parse_box_polygon(self) -> list[float] | None:
        """Return the corners of `bbox`, rotated by CVAT's `attributes.rotation`, or None if it is invalid."""
        if 'bbox' not in self.fields:
            return None
        try:
            x, y, width, height = map(float, self.fields['bbox'])
            degrees = float(self.get_attributes().get('rotation') or 0)
            return list(build_rectangle(x, y, x + width, y + height, degrees=degrees))
        except (OverflowError, TypeError, ValueError):
            return None

    def get_attributes(self) -> dict[str, Any]:
        attributes = self.fields.get('attributes')
        return attributes if isinstance(attributes, dict) else {}

    def _build_error(self, key: str, expected: str) -> InputError:
        if key not in self.fields:
            return InputError(f'{self.location} has no `{key}`.')
        return InputError(f'{self.location} has `{key}` {self.fields[key]!r:.60}, not {expected}.')


def load_json(path: Path) -> Any:
    return parse_json_file(path, _compact_object)


def iter_entries(data: Any, key: str) -> Iterator[Entry]:
    if not isinstance(data, dict) or not isinstance(data.get(key), list):
        raise InputError(
            f'it has no list `{key}`. A COCO file is an object with the lists `images`, `annotations` and '
            '`categories`: export the labels in COCO format.'
        )
    for index, fields in enumerate(data[key]):
        if not isinstance(fields, dict):
            raise InputError(f'{key}[{index}] is not an object.')
        yield Entry(f'{key}[{index}]', fields)


def normalize_id(value: Any) -> str | None:
    """Return an id as a string, so that 7, 7.0 and '7' are equal, or None if it is no id."""
    if type(value) in (int, str):
        return str(value).strip()
    if type(value) is float and value.is_integer():
        return str(int(value))
    return None


def _compact_object(fields: dict) -> dict:
    """Compact an annotation as soon as it is parsed, so that a large file is never in memory as lists."""
    if isinstance(fields.get('segmentation'), list):
        with suppress(OverflowError, TypeError, ValueError):  # `parse_mask` reports these, with the location.
            fields['segmentation'] = compact_polygons(fields['segmentation'])
            if any(len(polygon) >= 6 for polygon in fields['segmentation']) and not fields.get('isbbox'):
                fields.pop('bbox', None)
    elif isinstance(fields.get('counts'), list):
        with suppress(OverflowError, TypeError):
            fields['counts'] = array('i', fields['counts'])
    return fields
