"""Keeps frozen features between iterations: in memory up to a limit, and the overflow on disk."""

import math
import shutil
import tempfile
from collections.abc import Callable, Hashable, Sequence
from typing import IO

import torch
from torch import Tensor

#: The disk cache stops growing when less than this is free.
MIN_FREE_DISK_BYTES = 2 * 2**30
FLOAT16_MAX = torch.finfo(torch.float16).max


class FeatureCache:
    """Maps a key to (1, channels, height, width) tensors, stored in float16.

    Nothing is evicted: epochs visit the images in random order, so no entry is a better one to keep. The
    overflow is an anonymous temporary file, which the operating system frees however the process ends.

    Args:
        directory: where that file is created. By default, the system's temporary directory.
    """

    def __init__(self, max_memory_bytes: float, max_disk_bytes: float, directory: str | None = None) -> None:
        self.max_memory_bytes, self.max_disk_bytes = max_memory_bytes, max_disk_bytes
        self.directory = directory or tempfile.gettempdir()
        self.memory_bytes = self.disk_bytes = 0
        self._in_memory: dict[Hashable, list[Tensor]] = {}
        self._on_disk: dict[Hashable, tuple[int, list[torch.Size]]] = {}
        self._file: IO[bytes] | None = None

    def get_or_compute(
        self, key: Hashable, compute: Callable[[], Sequence[Tensor]], device: torch.device
    ) -> list[Tensor]:
        """Return float32 tensors. A miss is rounded like a hit, so results do not depend on the cache."""
        if key in self._in_memory:
            stored = self._in_memory[key]
        elif key in self._on_disk:
            stored = self._read(*self._on_disk[key])
        else:
            stored = [
                tensor.float().clamp(-FLOAT16_MAX, FLOAT16_MAX).half().movedim(1, 3).contiguous().cpu()
                for tensor in compute()
            ]
            self._store(key, stored)
        return [tensor.to(device, non_blocking=True).float().movedim(3, 1) for tensor in stored]

    def close(self) -> None:
        if self._file:
            self._file.close()
        self._in_memory, self._on_disk, self._file = {}, {}, None
        self.memory_bytes = self.disk_bytes = 0

    def _store(self, key: Hashable, tensors: list[Tensor]) -> None:
        num_bytes = sum(tensor.nbytes for tensor in tensors)
        if self.memory_bytes + num_bytes <= self.max_memory_bytes:
            self._in_memory[key] = tensors
            self.memory_bytes += num_bytes
        elif self.disk_bytes + num_bytes <= self.max_disk_bytes:
            try:
                if shutil.disk_usage(self.directory).free - num_bytes >= MIN_FREE_DISK_BYTES:
                    self._write(key, tensors)
            except OSError:
                # Training continues, and recomputes what does not fit.
                self.max_disk_bytes = 0

    def _write(self, key: Hashable, tensors: list[Tensor]) -> None:
        self._file = self._file or tempfile.TemporaryFile(dir=self.directory)  # noqa: SIM115
        self._file.seek(self.disk_bytes)
        for tensor in tensors:
            self._file.write(tensor.numpy().data)
        self._file.flush()
        self._on_disk[key] = (self.disk_bytes, [tensor.shape for tensor in tensors])
        self.disk_bytes = self._file.tell()

    def _read(self, offset: int, shapes: list[torch.Size]) -> list[Tensor]:
        assert self._file is not None
        self._file.seek(offset)
        buffers = [bytearray(self._file.read(2 * math.prod(shape))) for shape in shapes]
        return [
            torch.frombuffer(buffer, dtype=torch.float16).view(shape)
            for buffer, shape in zip(buffers, shapes, strict=True)
        ]
