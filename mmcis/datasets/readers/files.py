"""Lists and loads the files of an export."""

import json
import os
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mmcis.datasets.image_io import IMAGE_SUFFIXES
from mmcis.utils.errors import InputError

MAX_FILES = 1_000_000
MAX_FILE_BYTES = 2 * 2**30

_EXCERPT_BYTES = 2**15


def is_hidden(name: str) -> bool:
    return name.startswith('.') or name == '__MACOSX'


def list_files(directory: str | Path) -> list[str]:
    """Return the sorted, relative paths of the files at any depth, except hidden ones."""
    names: list[str] = []
    visited = set()
    for parent, subdirectories, file_names in os.walk(directory, followlinks=True):
        real_path = os.path.realpath(parent)
        if real_path in visited:
            subdirectories.clear()
            continue
        visited.add(real_path)
        # Sorted with the links last, so that a directory is listed under its own name.
        subdirectories[:] = sorted(
            (name for name in subdirectories if not is_hidden(name)),
            key=lambda name: (os.path.islink(os.path.join(parent, name)), name),
        )
        prefix = ''.join(f'{part}/' for part in Path(parent).relative_to(directory).parts)
        names += [prefix + name for name in file_names if not is_hidden(name)]
        if len(names) > MAX_FILES:
            raise InputError(f'{directory} exceeds the limit of {MAX_FILES:,} files.')
    return sorted(names)


def get_stem_key(name: str) -> str:
    """Return the key that an image and its label file have in common. macOS decomposes accented letters."""
    return unicodedata.normalize('NFC', os.path.splitext(name)[0])


def index_images(names: Iterable[str]) -> dict[str, list[str]]:
    """Group the images among `names` by `get_stem_key`."""
    index: dict[str, list[str]] = {}
    for name in names:
        if name.lower().endswith(IMAGE_SUFFIXES):
            index.setdefault(get_stem_key(name), []).append(name)
    return index


def read_excerpt(path: Path) -> str:
    """Return a file's start and end, in which to search for ASCII keys. NULs are dropped, for UTF-16."""
    if not path.is_file():
        return ''
    with path.open('rb') as file:
        excerpt = file.read(_EXCERPT_BYTES)
        file.seek(max(len(excerpt), path.stat().st_size - _EXCERPT_BYTES))
        return (excerpt + file.read()).replace(b'\0', b'').decode('ascii', 'ignore')


def check_file_size(path: str | Path, max_bytes: int = MAX_FILE_BYTES) -> None:
    if os.path.getsize(path) > max_bytes:
        limit = f'{max_bytes // 2**30} GiB' if max_bytes >= 2**30 else f'{max_bytes // 2**20} MiB'
        raise InputError(f'the file exceeds the limit of {limit}. Split it.')


def read_text(path: str | Path, max_bytes: int = MAX_FILE_BYTES) -> str:
    """Decode UTF-8, or the encoding of the file's byte-order mark."""
    check_file_size(path, max_bytes)
    with open(path, 'rb') as file:
        content = file.read()
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        raise InputError(f'this is not UTF-8 text (see byte {error.start}). Save it as UTF-8.') from None


def parse_json_file(path: str | Path, object_hook: Callable[[dict], Any] | None = None) -> Any:
    text = read_text(path)
    try:
        return json.loads(text, object_hook=object_hook)
    except RecursionError:
        raise InputError('its lists and objects are nested too deeply for an annotation file.') from None
    except ValueError as error:
        raise InputError(f'this is not valid JSON: {error}.') from None
