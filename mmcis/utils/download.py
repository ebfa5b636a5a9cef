"""Downloads a file, resuming after a broken connection or an interrupted process."""

import hashlib
from pathlib import Path

from filelock import FileLock

from mmcis.utils.errors import InputError


def download_file(url: str, path: Path) -> None:
    """Download `url` to `path`, unless that exists. `path` appears only once it is complete."""
    from huggingface_hub.file_download import http_get  # Takes any URL, and sends no token.
    from huggingface_hub.utils import httpx

    url_digest = hashlib.sha256(url.encode()).hexdigest()[:16]
    partial_path = path.with_name(f'.mmcis-{url_digest}.partial')
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(partial_path.with_suffix('.lock')):
            if path.exists():
                return
            with partial_path.open('ab') as file:
                # One byte is requested again, because a server rejects an empty range.
                resume_size = file.seek(file.truncate(max(file.tell() - 1, 0)))
                http_get(url, file, resume_size=resume_size, displayed_filename=path.name)
            partial_path.rename(path)
    except (httpx.HTTPError, httpx.InvalidURL, OSError, ValueError) as error:
        raise InputError(f'Cannot download {url}: {error}. Run the command again to resume.') from None
