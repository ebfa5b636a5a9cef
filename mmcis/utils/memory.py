"""Tunes how memory is freed. That affects the whole process, so only mmcis's own commands use it."""

import atexit
import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def configure_malloc() -> None:
    """Stop glibc from unmapping each iteration's tensors, which causes page faults in the next one."""
    if platform.libc_ver()[0] == 'glibc':
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)  # glibc's maximum.
        mallopt(M_TRIM_THRESHOLD, 1 << 30)


@contextmanager
def freeze_gc_after_imports() -> Iterator[None]:
    """Exclude the objects that imports create from garbage collection, which would rescan them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        # Otherwise triton, which torch imports, reports its types as leaked at exit.
        atexit.register(gc.unfreeze)
