"""A directory in which commands replace and delete only the files that mmcis wrote."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from tempfile import TemporaryDirectory
from typing import BinaryIO

from filelock import FileLock, Timeout

from mmcis.utils.errors import InputError, format_list
from mmcis.utils.files import DISK_FULL_ERRNOS, atomic_write, compute_file_digest, write_text

STATE_DIRECTORY = '.mmcis'

#: A path relative to the output directory.
Name = str | PurePath


class OutputDirectory:
    """Tracks the files that mmcis writes into `path`. Use it as a context manager, or call `lock`, to write.

    `.mmcis/manifest.jsonl` lists the name and digest of each file. A file is owned while its content has a
    listed digest, so one that the user edits or replaces becomes the user's, and a copy of the directory
    keeps its ownership. A digest is appended before its file is moved into place, so a process may be killed
    at any point.

    Args:
        option: the command-line option that names the directory, for error messages.
        inputs: files that the command reads. They are never replaced or deleted, even if mmcis wrote them.
    """

    def __init__(
        self, path: str | os.PathLike, *, option: str = '--out-dir', inputs: Iterable[str | os.PathLike] = ()
    ) -> None:
        self.path, self.option = Path(path).absolute(), option
        self._inputs = set(map(os.path.realpath, inputs))
        self._manifest_path = self.path / STATE_DIRECTORY / 'manifest.jsonl'
        self._staging_path = self.path / STATE_DIRECTORY / 'staging'
        self._lock = FileLock(self.path / STATE_DIRECTORY / 'lock', timeout=0, thread_local=False)
        self._digests = self._read_manifest()

    def __enter__(self) -> 'OutputDirectory':
        self.lock()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.unlock()

    def lock(self) -> None:
        """Create the directory and lock it. The operating system releases the lock of a killed process."""
        self.check_writable([])
        try:
            self._manifest_path.parent.mkdir(parents=True, exist_ok=True)
            self._acquire_lock()
            shutil.rmtree(self._staging_path, ignore_errors=True)
            self._staging_path.mkdir(exist_ok=True)
            # Another process may have written since this object read the manifest.
            digests = {**self._digests, **self._read_manifest()}
            self._digests = {name: digests[name] for name in digests if os.path.lexists(self.path / name)}
            compacted_path = self._staging_path / self._manifest_path.name
            write_text(compacted_path, _format_entries(self._digests))
            compacted_path.replace(self._manifest_path)
        except OSError as error:
            self.unlock()
            raise InputError(f'Cannot write to {self.option}={self.path}: {error}') from error

    def unlock(self) -> None:
        self._lock.release()

    def check_unlocked(self) -> None:
        """Raise the error that `lock` would raise if another process has the lock. Creates nothing."""
        if os.path.exists(self._lock.lock_file):
            self._acquire_lock()
            self.unlock()

    def list_files(self) -> list[str]:
        """List the names in the manifest. Some may since have been deleted or replaced: see `is_owned`."""
        return list(self._digests)

    def is_owned(self, name: Name) -> bool:
        """Whether `name` is a regular file whose content mmcis wrote."""
        path, digests = self.path / name, self._digests.get(_normalize_name(name))
        if not digests or path.is_symlink() or not path.is_file():
            return False
        return compute_file_digest(path) in digests

    def check_writable(self, names: Iterable[Name]) -> None:
        """Raise an InputError that lists every file in the way of writing `names`. Creates nothing."""
        ancestor = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not ancestor.is_dir() or not os.access(ancestor, os.W_OK | os.X_OK):
            raise InputError(
                f'Cannot write to {self.option}={self.path}: {ancestor} is not a writable directory.'
            )
        conflicts = [self._find_parent_conflict(f'{STATE_DIRECTORY}/staging/file')]
        conflicts += map(self._find_conflict, names)
        if messages := list(dict.fromkeys(filter(None, conflicts))):
            raise InputError(
                f'Writing to {self.option}={self.path} would replace files that must be kept:'
                f'{format_list(messages)}\nMove them, or choose another {self.option}.'
            )

    @contextmanager
    def stage(self, *names: Name) -> Iterator[Path]:
        """Yield a temporary directory in which to write `names`, then move them into place in that order."""
        if not self._lock.is_locked:
            raise RuntimeError(f'{self.path} must be locked before it is written to.')
        try:
            with TemporaryDirectory(dir=self._staging_path) as temporary_directory:
                yield Path(temporary_directory)
                self.check_writable(names)
                self._record_digests({name: Path(temporary_directory, name) for name in names})
                for name in names:
                    (self.path / name).parent.mkdir(parents=True, exist_ok=True)
                    Path(temporary_directory, name).replace(self.path / name)
        except OSError as error:
            if error.errno in DISK_FULL_ERRNOS:
                raise OSError(error.errno, error.strerror, str(self.path / names[-1])) from None
            raise

    @contextmanager
    def open(self, name: Name) -> Iterator[BinaryIO]:
        """Open a binary file that becomes `name` once it is complete."""
        with self.stage(name) as directory, atomic_write(directory / name) as file:
            yield file

    def write_text(self, name: Name, text: str) -> None:
        with self.open(name) as file:
            file.write(text.encode())

    def remove(self, name: Name) -> None:
        """Delete `name`, and the subdirectories that this leaves empty, unless it is the user's."""
        if os.path.lexists(self.path / name) and not self._find_conflict(name):
            (self.path / name).unlink()
            with suppress(OSError):
                for parent in PurePath(name).parents[:-1]:
                    (self.path / parent).rmdir()

    def adopt(self, names: Iterable[Name]) -> None:
        """Take ownership of files that mmcis wrote without a manifest. The next `lock` stores them."""
        for name in names:
            self._digests.setdefault(_normalize_name(name), set()).add(compute_file_digest(self.path / name))

    def _acquire_lock(self) -> None:
        try:
            self._lock.acquire()
        except Timeout:
            raise InputError(f'Another run is using {self.path}. Choose another {self.option}.') from None

    def _find_conflict(self, name: Name) -> str | None:
        path = self.path / name
        if conflict := self._find_parent_conflict(name):
            return conflict
        if not os.path.lexists(path):
            return None
        if os.path.realpath(path) in self._inputs:
            return f'{path} is an input of this command'
        if self.is_owned(name):
            return None
        if _normalize_name(name) in self._digests:
            return f'{path} has been modified since mmcis wrote it'
        return f'{path} was not written by mmcis'

    def _find_parent_conflict(self, name: Name) -> str | None:
        for parent in PurePath(_normalize_name(name)).parents[:-1]:
            path = self.path / parent
            if path.is_symlink():
                return f'{path} is a symbolic link, where mmcis needs a directory'
            if path.exists() and not path.is_dir():
                return f'{path} is a file, where mmcis needs a directory'
        return None

    def _read_manifest(self) -> dict[str, set[str]]:
        digests: dict[str, set[str]] = {}
        for line in self._manifest_path.read_bytes().splitlines() if self._manifest_path.is_file() else ():
            # A killed process or a full disk can leave a truncated line.
            with suppress(TypeError, ValueError):
                name, digest = json.loads(line)
                digests.setdefault(_normalize_name(name), set()).add(digest)
        return digests

    def _record_digests(self, paths: dict[Name, Path]) -> None:
        entries = {_normalize_name(name): {compute_file_digest(path)} for name, path in paths.items()}
        with self._manifest_path.open('a') as file:
            file.write(_format_entries(entries))
            file.flush()
            os.fsync(file.fileno())
        for name, digests in entries.items():
            self._digests.setdefault(name, set()).update(digests)


def _normalize_name(name: Name) -> str:
    path = PurePath(name)
    if path.is_absolute() or '..' in path.parts:
        raise ValueError(f'{name} is not a relative path inside the output directory.')
    return path.as_posix()


def _format_entries(entries: dict[str, set[str]]) -> str:
    # The leading newline ends a truncated line.
    return ''.join(f'\n{json.dumps([name, digest])}' for name in entries for digest in sorted(entries[name]))
