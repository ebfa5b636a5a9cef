"""Installs a dataset where the shipped configs read it."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from mmcis.datasets.download.archives import extract_archive, verify_checksum
from mmcis.datasets.download.downscale import write_downscaled
from mmcis.datasets.download.sources import Source
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.shapes import write_shapes
from mmcis.utils.download import download_file
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import STATE_DIRECTORY


def install_dataset(source: Source, data_dir: str | os.PathLike = 'data') -> bool:
    """Create `source.directory` under `data_dir` atomically. Return False if it is already complete.

    Archives in `data_dir/.downloads` are the user's: they are used, and never deleted. Others are
    downloaded to `data_dir/.mmcis`, and stay there until the dataset is complete, so that a retry resumes.
    """
    root = Path(data_dir).expanduser()
    target = root / source.directory
    cache = root / STATE_DIRECTORY / 'downloads' / target.name
    try:
        if _is_installed(source, target):
            return False
        cache.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(cache.with_suffix('.lock')):
            if _is_installed(source, target):  # By the process that had the lock.
                return False
            archives = [
                _fetch_archive(url, md5, root / '.downloads', cache) for url, md5 in source.archives.items()
            ]
            _build_target(source, archives, cache / 'staging', target)
            shutil.rmtree(cache)
    except OSError as error:
        raise InputError(f'Cannot write {target}: {error}.') from None
    return True


def _is_installed(source: Source, target: Path) -> bool:
    missing = _list_missing_paths(source, target)
    if (
        missing
        and os.path.lexists(target)
        and (target.is_symlink() or target.is_file() or os.listdir(target))
    ):
        raise InputError(f'{target} exists but lacks {missing}. Move it, or choose another --data-dir.')
    return not missing


def _list_missing_paths(source: Source, directory: Path) -> str:
    return ', '.join(name for name in source.required_paths if not (directory / name).exists())


def _fetch_archive(url: str, md5: str | None, user_directory: Path, cache: Path) -> Path:
    name = url.rsplit('/', 1)[1]
    archive = user_directory / name
    if not archive.exists():
        try:
            download_file(url, cache / name)
        except InputError as error:
            raise InputError(f'{error} Or save the file as {archive}.') from None
        archive = cache / name
    verify_checksum(archive, md5)
    return archive


def _build_target(source: Source, archives: list[Path], staging: Path, target: Path) -> None:
    shutil.rmtree(staging, ignore_errors=True)  # A killed process may have left it.
    try:
        for archive in archives:
            extract_archive(archive, staging / 'extracted')
        prepared = _prepare_dataset(source, staging / 'extracted' / source.archive_root, staging / 'prepared')
        if missing := _list_missing_paths(source, prepared):
            raise InputError(f'{", ".join(map(str, archives))} lack {missing}. Delete them and retry.')
        target.parent.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            target.rmdir()  # Succeeds only if it is empty.
        prepared.rename(target)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _prepare_dataset(source: Source, extracted: Path, output_directory: Path) -> Path:
    """Return the directory that contains the complete dataset."""
    if not source.archives:
        return write_shapes(output_directory)
    if not source.splits:
        return extracted
    for split, (ann_file, image_directory) in source.splits.items():
        dataset_cfg = {'data_root': extracted, 'ann_file': ann_file, 'data_prefix': {'img': image_directory}}
        write_downscaled(read_annotations(dataset_cfg), output_directory, split, source.longest_side)
    return output_directory
