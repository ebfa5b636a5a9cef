"""Extracts a labeling tool's zip archive into the cache, within limits."""

import hashlib
import lzma
import shutil
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile, ZipFile, ZipInfo

from mmcis.datasets.cache import get_cache_directory, write_cached_file
from mmcis.datasets.download.archives import parse_member_path
from mmcis.datasets.readers.files import MAX_FILES, is_hidden
from mmcis.utils.errors import InputError

MAX_TOTAL_BYTES = 64 * 2**30
#: Images hardly compress, and JSON by about 10. The ratio applies from `MIN_CHECKED_BYTES`.
MAX_COMPRESSION_RATIO, MIN_CHECKED_BYTES = 100, 128 * 2**20
MAX_PATH_DEPTH, MAX_PATH_LENGTH = 32, 1024

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1


def extract_zip(path: Path) -> Path:
    """Return a directory with the archive's files. Only those that the cache lacks are extracted."""
    try:
        with ZipFile(path) as archive:
            members = _list_members(archive, path.stat().st_size)
            contents = sorted((name, member.CRC, member.file_size) for name, member in members.items())
            digest = hashlib.sha256(ascii(contents).encode()).hexdigest()[:20]
            directory = get_cache_directory() / 'archives' / digest
            missing = {
                name: member for name, member in members.items() if not _is_cached(directory / name, member)
            }
            directory.mkdir(parents=True, exist_ok=True)
            if (num_bytes := sum(member.file_size for member in missing.values())) > shutil.disk_usage(
                directory
            ).free:
                raise OSError(f'its {num_bytes:,} bytes exceed the free space')
            for name, member in missing.items():
                with archive.open(member) as content:
                    write_cached_file(directory / name, content)
    except (BadZipFile, EOFError, UnicodeDecodeError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f'the archive is truncated or corrupt ({error}). Download it again.') from None
    except NotImplementedError as error:
        raise InputError(
            f'the archive cannot be extracted ({error}). Unzip it, and pass the directory.'
        ) from None
    except OSError as error:
        raise InputError(
            f'the archive cannot be extracted to MMCIS_CACHE_DIR={get_cache_directory()}: {error}.'
        ) from None
    return directory


def _list_members(archive: ZipFile, archive_bytes: int) -> dict[str, ZipInfo]:
    entries = archive.infolist()
    # ZipFile reads no more than a member's declared size.
    total_bytes = sum(entry.file_size for entry in entries)
    max_bytes = min(MAX_TOTAL_BYTES, max(MIN_CHECKED_BYTES, MAX_COMPRESSION_RATIO * archive_bytes))
    if len(entries) > MAX_FILES:
        raise InputError(f'its {len(entries):,} members exceed the limit of {MAX_FILES:,} files.')
    if total_bytes > max_bytes:
        raise InputError(
            f'its extracted size, {total_bytes:,} bytes, exceeds the limit of '
            f"{MAX_TOTAL_BYTES // 2**30} GiB and {MAX_COMPRESSION_RATIO} times the archive's size. "
            'If you trust it, unzip it and pass the directory.'
        )
    members: dict[str, ZipInfo] = {}
    for entry in entries:
        parts = parse_member_path(_decode_name(entry)).parts
        name = '/'.join(parts)
        if len(parts) > MAX_PATH_DEPTH or len(name) > MAX_PATH_LENGTH:
            raise InputError(
                f'the path of the member {name!r:.80} exceeds the limit of {MAX_PATH_DEPTH} components and '
                f'{MAX_PATH_LENGTH} characters.'
            )
        is_regular = not entry.filename.endswith(('/', '\\')) and not stat.S_ISLNK(entry.external_attr >> 16)
        if not (parts and is_regular) or any(map(is_hidden, parts)):
            continue
        if entry.flag_bits & _ENCRYPTED_FLAG:
            raise InputError('the archive is encrypted. Unzip it, and pass the directory.')
        if members.setdefault(name, entry).CRC != entry.CRC:
            raise InputError(f'the archive has two different members named {name!r}.')
    return members


def _decode_name(entry: ZipInfo) -> str:
    if not entry.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):  # macOS writes UTF-8 without the flag, which then means CP437.
            return entry.filename.encode('cp437').decode()
    return entry.filename


def _is_cached(path: Path, member: ZipInfo) -> bool:
    if not path.is_file():
        return False
    if path.stat().st_size != member.file_size:
        raise InputError(f'its extracted file {path} has been modified. Move or delete that file.')
    return True
