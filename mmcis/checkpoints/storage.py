"""Saves and loads tensors and built-in containers. Loading calls nothing that the file names."""

import os
import pickletools
import warnings
import zipfile
from collections import OrderedDict
from typing import IO, Any

import torch

from mmcis.compat.restricted_unpickler import get_global_name
from mmcis.compat.torch_load import is_zip_file, load_weights_only
from mmcis.utils.errors import InputError
from mmcis.utils.files import atomic_write

MAX_BYTES = 32 * 2**30
#: torch does not compress at all.
MAX_COMPRESSION_RATIO = 20

# The legacy format opens with its magic number, its version, the machine's type sizes, the content and the
# keys of its storages.
_NUM_LEGACY_PICKLES = 5
_MAPPING_TYPE_NAMES = ('ConfigDict', 'Dict', 'defaultdict')


class Placeholder:
    """Replaces an object or an expression in a file that only running code would give."""

    def __init__(self, *args: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        pass

    def __repr__(self) -> str:
        return '<code>'


class _MappingPlaceholder:
    """Replaces a subclass of dict. torch sets items only on the standard ones."""

    def __new__(cls, *args: Any) -> Any:
        return OrderedDict()


def save(content: dict[str, Any], path: str | os.PathLike) -> None:
    with atomic_write(path) as file:
        torch.save(content, file)


def load(path: str | os.PathLike, *, skip_objects: bool = False) -> dict[str, Any]:
    """Read a file of tensors and built-in containers.

    Args:
        skip_objects: replace other objects with a `Placeholder`, instead of rejecting the file. mmdet's
            checkpoints hold numpy arrays and mmengine's log history.
    """
    if not os.path.isfile(path):
        raise InputError(f'There is no checkpoint {path}.')
    try:
        with open(path, 'rb') as file, warnings.catch_warnings():
            warnings.simplefilter('ignore')
            names = _find_global_names(file, path)
            file.seek(0)
            placeholders = {name: _get_placeholder_type(name) for name in names if skip_objects}
            content = load_weights_only(file, placeholders)
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f'Cannot read {path}: {error.strerror}.') from None
    except Exception as error:
        # torch's own message advises disabling the protection.
        if 'GLOBAL' in str(error) or 'call reduce' in str(error):
            raise InputError(f'{path} asks for code to be run, so mmcis does not load it.') from None
        raise InputError(f'{path} is truncated, corrupt or not a checkpoint.') from error
    if not isinstance(content, dict):
        raise InputError(f'{path} is not a checkpoint.')
    return content


def _get_placeholder_type(name: str) -> type:
    return _MappingPlaceholder if name.rpartition('.')[2] in _MAPPING_TYPE_NAMES else Placeholder


def _find_global_names(file: IO[bytes], path: str | os.PathLike) -> set[str]:
    """Return the classes and functions that a file's pickles name, from their opcodes."""
    size = os.fstat(file.fileno()).st_size
    if size > MAX_BYTES:
        raise InputError(f'{path} is over the limit of {MAX_BYTES >> 30} GiB for a checkpoint.')
    if not is_zip_file(file):
        names = set().union(*(_scan_pickle(file) for _ in range(_NUM_LEGACY_PICKLES)))
    else:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if sum(entry.file_size for entry in entries) > MAX_COMPRESSION_RATIO * size:
                raise InputError(
                    f'{path} unpacks to over {MAX_COMPRESSION_RATIO} times its size: not a checkpoint.'
                )
            with archive.open(f'{entries[0].filename.partition("/")[0]}/data.pkl') as pickled:
                names = _scan_pickle(pickled)
    # torch permits it, and it fills whatever size it is given.
    if 'builtins.bytearray' in names:
        raise InputError(f'{path} holds a bytearray, which no checkpoint needs.')
    return names


def _scan_pickle(pickled: IO[bytes]) -> set[str]:
    names = set()
    for opcode_index, (opcode, argument, _) in enumerate(pickletools.genops(pickled)):
        # Before Python 3.15, `pickle` allocates memory for every index up to this one.
        if opcode.name.endswith('PUT') and int(str(argument)) > opcode_index:
            raise ValueError('A memo index skips ahead.')
        if opcode.name == 'GLOBAL':
            module, name = str(argument).split(' ')
            names.add(get_global_name(module, name))
    return names
