"""Reads what `torch.save` wrote, where torch's own `weights_only` reader cannot be used.

That reader rejects the legacy format of older model-zoo files in torch 2.16, and is unsafe before 2.10
(CVE-2026-24747). Here a pickle handles only containers and records. Tensors are made once it has ended.
"""

import pickle
import zipfile
from _compat_pickle import IMPORT_MAPPING, NAME_MAPPING
from collections import Counter, OrderedDict
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor
from torch.serialization import MAGIC_NUMBER, PROTOCOL_VERSION

_DTYPES = {
    'torch.BFloat16Storage': torch.bfloat16,
    'torch.BoolStorage': torch.bool,
    'torch.ByteStorage': torch.uint8,
    'torch.CharStorage': torch.int8,
    'torch.DoubleStorage': torch.float64,
    'torch.FloatStorage': torch.float32,
    'torch.HalfStorage': torch.float16,
    'torch.IntStorage': torch.int32,
    'torch.LongStorage': torch.int64,
    'torch.ShortStorage': torch.int16,
}


def get_global_name(module: str, name: str) -> str:
    """Return the Python 3 name of a pickle's global. torch's pickle protocol uses Python 2's."""
    return '.'.join(NAME_MAPPING.get((module, name), (IMPORT_MAPPING.get(module, module), name)))


class _TensorView(NamedTuple):
    """A tensor's location in a storage."""

    key: str
    offset: int
    size: tuple[int, ...]
    stride: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes], placeholders: Mapping[str, type]) -> None:
        super().__init__(file, encoding='utf-8')
        self.dtypes: dict[str, torch.dtype] = {}
        # A pickle can set attributes on what it names, so each class or function is its own or immutable.
        self.allowed_globals = {
            **{name: type('Placeholder', (base,), {}) for name, base in placeholders.items()},
            **_DTYPES,
            'collections.Counter': lambda counts: Counter(counts),
            'collections.OrderedDict': OrderedDict,
            'torch.Size': tuple,
            'torch._utils._rebuild_parameter': lambda view, *_: view,
            'torch._utils._rebuild_tensor': lambda *fields: _TensorView(*fields),
            'torch._utils._rebuild_tensor_v2': lambda *fields: _TensorView(*fields[:4]),
        }

    def find_class(self, module: str, name: str) -> Any:
        path = get_global_name(module, name)
        if path not in self.allowed_globals:
            raise pickle.UnpicklingError(f'Unsupported GLOBAL {path}')
        return self.allowed_globals[path]

    def persistent_load(self, saved_id: Any) -> str:
        id_type, dtype, key, _device, _count, *slices = saved_id
        if id_type != 'storage' or any(slices) or self.dtypes.setdefault(key, dtype) != dtype:
            raise pickle.UnpicklingError('Not a complete storage of one type')
        return key


def load_legacy(file: IO[bytes], placeholders: Mapping[str, type]) -> Any:
    """The file may name only tensors, built-in containers and the keys of `placeholders`."""
    magic, version, _machine = (_Unpickler(file, {}).load() for _ in range(3))
    if (magic, version) != (MAGIC_NUMBER, PROTOCOL_VERSION):
        raise pickle.UnpicklingError('Not written by torch')
    unpickler = _Unpickler(file, placeholders)
    content, storages = unpickler.load(), {}
    for key in _Unpickler(file, {}).load():
        storages[key] = _read_storage(file, int.from_bytes(file.read(8), 'little'), unpickler.dtypes[key])
    return _build_tensors(content, storages)


def load_zipped(file: IO[bytes], placeholders: Mapping[str, type]) -> Any:
    """As `load_legacy`, for the format that torch writes since 1.6."""
    with zipfile.ZipFile(file) as archive:
        root = archive.namelist()[0].partition('/')[0]
        if f'{root}/byteorder' in archive.namelist() and archive.read(f'{root}/byteorder') != b'little':
            raise pickle.UnpicklingError('Not little-endian')
        with archive.open(f'{root}/data.pkl') as pickled:
            unpickler = _Unpickler(pickled, placeholders)
            content, storages = unpickler.load(), {}
        for key, dtype in unpickler.dtypes.items():
            entry = archive.getinfo(f'{root}/data/{key}')
            with archive.open(entry) as data:
                storages[key] = _read_storage(data, entry.file_size // dtype.itemsize, dtype)
    return _build_tensors(content, storages)


def _read_storage(file: Any, num_elements: int, dtype: torch.dtype) -> Tensor:
    storage = torch.empty(num_elements, dtype=dtype, device='cpu')
    if file.readinto(storage.view(torch.uint8).numpy()) != storage.nbytes:
        raise EOFError
    return storage


def _build_tensors(content: Any, storages: Mapping[str, Tensor]) -> Any:
    # Containers may be shared, or contain themselves. Each is referenced here, so that its id is not reused.
    visited: dict[int, tuple[Any, Any]] = {}

    def replace_views(item: Any) -> Any:
        if isinstance(item, _TensorView):
            # Unlike the `set_` that torch loads with, this cannot reach outside the storage.
            return storages[item.key].as_strided(item.size, item.stride, item.offset)
        if not isinstance(item, dict | list | tuple):
            return item
        if id(item) not in visited:
            visited[id(item)] = item, tuple(map(replace_views, item)) if isinstance(item, tuple) else item
            if not isinstance(item, tuple):
                for key in list(item) if isinstance(item, dict) else range(len(item)):
                    item[key] = replace_views(item[key])
        return visited[id(item)][1]

    return replace_views(content)
