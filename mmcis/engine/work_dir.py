"""A run's work directory: its file names, and whether a run may start or resume there."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch

from mmcis.config.schedule import Phase
from mmcis.evaluation.results import read_results, write_results
from mmcis.utils.errors import InputError
from mmcis.utils.files import DISK_FULL_ERRNOS
from mmcis.utils.output_directory import OutputDirectory

RESULTS_NAME, IDENTITY_NAME, HOLDOUT_NAME = 'results.json', 'run.json', 'holdout.json'
STEP_CHECKPOINT_PATTERN = r'step_\d+(_averaged)?\.pth'
RESUME_CHECKPOINT_PATTERN = r'resume/step_\d+_\w+\.pth'
#: Files that a run without a manifest wrote, and a byte string that tells each from a user's file.
UNLISTED_FILE_MARKERS = {
    STEP_CHECKPOINT_PATTERN: b'format_version',
    RESUME_CHECKPOINT_PATTERN: b'iters_done',
    r'step_\d+(_averaged)?\.py': b"_scope_='mmcis'",
    r'samples/(annotations|step_\d+)\.json': b'": {"webp": "',
    r'report\.html': ' · mmcis</title>'.encode(),
}


def get_step_checkpoint_name(step: int) -> str:
    return f'step_{step}.pth'


def get_resume_checkpoint_name(phase: Phase) -> str:
    return f'resume/step_{phase.step}_{phase.name}.pth'


class WorkDir:
    """Creating one writes nothing. Only rank 0 locks it and writes to it."""

    def __init__(self, path: str | os.PathLike) -> None:
        self.output = OutputDirectory(path, option='--work-dir')
        self.path = self.output.path
        self.results_path = self.path / RESULTS_NAME
        self._adopt_unlisted_files()

    def get_step_checkpoint_path(self, step: int) -> Path:
        return self.path / get_step_checkpoint_name(step)

    def get_resume_checkpoint_path(self, phase: Phase) -> Path:
        return self.path / get_resume_checkpoint_name(phase)

    def save_resume_checkpoint(self, phase: Phase, state: Mapping[str, Any]) -> None:
        with self.output.open(get_resume_checkpoint_name(phase)) as file:
            torch.save(state, file)

    def remove_resume_checkpoints(self, step: int) -> None:
        for name in self._list_files(RESUME_CHECKPOINT_PATTERN):
            if name.startswith(f'resume/step_{step}_'):
                self.output.remove(name)

    def has_progress(self) -> bool:
        """Whether a run has left results or checkpoints here."""
        return bool(self._list_files(f'{RESULTS_NAME}|{STEP_CHECKPOINT_PATTERN}|{RESUME_CHECKPOINT_PATTERN}'))

    def read_identity(self) -> dict[str, Any] | None:
        """Read `run.json`, unless it is missing or is some other program's file."""
        with suppress(OSError, ValueError):
            identity = json.loads((self.path / IDENTITY_NAME).read_bytes())
            if isinstance(identity, dict) and {'scenario', 'schedule', 'total batch size'} <= identity.keys():
                return identity
        return None

    def read_records(self) -> list[dict[str, Any]]:
        return read_results(self.results_path)['steps'] if self._list_files(RESULTS_NAME) else []

    def write_results(self, results: Mapping[str, Any]) -> None:
        with self.output.stage(RESULTS_NAME) as directory:
            write_results(directory / RESULTS_NAME, results)

    @contextmanager
    def release_on_exit(self, *, only_on_error: bool = False) -> Iterator[None]:
        """Unlock the directory afterwards, and report a full disk as an InputError."""
        try:
            yield
        except BaseException as error:
            self.output.unlock()
            if isinstance(error, OSError) and error.errno in DISK_FULL_ERRNOS:
                raise InputError(
                    f'Cannot write {error.filename or self.path}: {error.strerror}. Earlier files are '
                    'intact. Free disk space, and run again with --resume.'
                ) from error
            raise
        if not only_on_error:
            self.output.unlock()

    def _list_files(self, pattern: str) -> list[str]:
        names = self.output.list_files()
        return [name for name in names if re.fullmatch(pattern, name) and (self.path / name).exists()]

    def _adopt_unlisted_files(self) -> None:
        """Recognize the files of a format-1 directory, or of a copy that lacks the manifest."""
        listed_names = self.output.list_files()
        if RESULTS_NAME not in listed_names:
            with suppress(InputError):
                read_results(self.results_path)
                self.output.adopt([RESULTS_NAME])
        if IDENTITY_NAME in listed_names or self.read_identity() is None:
            return
        self.output.adopt([IDENTITY_NAME])
        for path in filter(
            Path.is_file, (*self.path.glob('*'), *self.path.glob('resume/*'), *self.path.glob('samples/*'))
        ):
            name = path.relative_to(self.path).as_posix()
            for pattern, marker in UNLISTED_FILE_MARKERS.items():
                if re.fullmatch(pattern, name) and _has_marker(path, marker):
                    self.output.adopt([name])


def _has_marker(path: Path, marker: bytes) -> bool:
    with path.open('rb') as file:
        head = file.read(4096)
    # A report with no images has empty samples.
    return marker in head or head == b'{}'
