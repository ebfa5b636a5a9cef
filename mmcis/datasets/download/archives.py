"""Verifies and extracts archives."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath
from typing import IO

from mmcis.utils.errors import InputError
from mmcis.utils.files import compute_file_digest


def verify_checksum(archive: Path, expected_md5: str | None) -> None:
    if expected_md5 is not None and (md5 := compute_file_digest(archive, 'md5')) != expected_md5:
        raise InputError(f'{archive} has the MD5 checksum {md5}, not {expected_md5}. Delete it and retry.')


def extract_archive(archive: Path, directory: Path) -> None:
    """Write the regular files of a zip or tar archive under `directory`. Links and devices are skipped."""
    try:
        if archive.suffix == '.zip':
            with zipfile.ZipFile(archive) as zip_file:
                for entry in zip_file.infolist():
                    if not entry.is_dir():
                        _write_member(zip_file.open(entry), entry.filename, directory)
        else:
            with tarfile.open(archive) as tar_file:
                for member in tar_file:
                    if member.isfile() and (content := tar_file.extractfile(member)):
                        _write_member(content, member.name, directory)
    except (EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f'{archive} is corrupt: {error}. Delete it and retry.') from None


def parse_member_path(name: str) -> PureWindowsPath:
    path = PureWindowsPath(name)  # Parses both separators, and drive letters.
    if path.anchor or '..' in path.parts:
        raise InputError(f'The archive member {name!r} is outside the extraction directory.')
    return path


def _write_member(content: IO[bytes], name: str, directory: Path) -> None:
    with content:
        parse_member_path(name)
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        with (directory / name).open('wb') as file:
            shutil.copyfileobj(content, file)
