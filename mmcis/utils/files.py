"""Atomic file writes and file digests."""

import errno
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from uuid import uuid4

DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
CHUNK_BYTES = 2**20


@contextmanager
def atomic_write(path: str | os.PathLike) -> Iterator[BinaryIO]:
    """Open a binary file that replaces `path` once it is complete and on disk.

    It replaces whatever is at `path`. Commands write through `OutputDirectory`, which does not.
    """
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f'.{uuid4().hex}.partial')
    try:
        with temporary_path.open('xb') as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary_path.replace(path)
    except (OSError, RuntimeError) as error:
        # After a failed write, torch.save raises a RuntimeError about its offset in the file.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.errno in DISK_FULL_ERRNOS:
            raise OSError(cause.errno, cause.strerror, str(path)) from None
        raise
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: str | os.PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode())


def compute_file_digest(path: str | os.PathLike, algorithm: str = 'sha256') -> str:
    digest = hashlib.new(algorithm, usedforsecurity=False)
    with open(path, 'rb') as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()
