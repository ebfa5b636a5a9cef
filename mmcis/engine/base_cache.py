"""Lets runs with an identical base step train it once. Files are named by a hash, and never replaced."""

from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine.logging import print_log

from mmcis.checkpoints import storage
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.utils.dist import run_on_rank_zero
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import STATE_DIRECTORY, OutputDirectory

#: The ranks synchronize at this interval while they wait, or their process group would time out.
LOCK_TIMEOUT_SECONDS = 30


def is_cached(path: Path) -> bool:
    """Whether the weights at `path` exist. If not, check that they can be written."""
    if not path.exists():
        OutputDirectory(path.parent, option='base_cache').check_writable([path.name])
    return path.exists()


def get_lock_path(path: Path) -> Path:
    return path.parent / STATE_DIRECTORY / f'{path.stem}.lock'


def load_or_train(path: Path, detector: BaseIncrementalDetector, train: Callable[[], float]) -> float:
    """Load the weights at `path` into `detector`, or call `train` and save them. Return the training time.

    A run waits for weights that another run is training.
    """
    lock = FileLock(get_lock_path(path))
    try:
        while not run_on_rank_zero(_lock_unless_cached, path, lock):
            print_log(f'Waiting for another run to train the base step {path}', 'current')
        if not run_on_rank_zero(path.exists):
            seconds = train()
            run_on_rank_zero(storage.save, {'weights': detector.state_dict(), 'seconds': seconds}, path)
            return seconds
    finally:
        lock.release()
    print_log(f'Reusing the base step in {path}', 'current')
    content = storage.load(path)
    detector.load_state_dict(content['weights'])
    return content['seconds']


def _lock_unless_cached(path: Path, lock: FileLock) -> bool:
    """Return False on a timeout. Reading cached weights needs no write permission."""
    try:
        if not path.exists():
            get_lock_path(path).parent.mkdir(parents=True, exist_ok=True)
            lock.acquire(timeout=LOCK_TIMEOUT_SECONDS)
    except Timeout:
        return False
    except OSError as error:
        raise InputError(f'Cannot write to base_cache={path.parent}: {error}') from error
    return True
