"""Stores the files that mmcis takes out of archives and annotation files, away from the user's files."""

import os
import shutil
from pathlib import Path
from typing import IO
from uuid import uuid4

from platformdirs import user_cache_path


def get_cache_directory() -> Path:
    return Path(os.environ.get('MMCIS_CACHE_DIR') or user_cache_path('mmcis')).absolute()


def write_cached_file(path: Path, content: IO[bytes]) -> None:
    """Create `path` atomically. Its directory is named by a digest, so concurrent writers are equivalent."""
    temporary_path = path.with_name(f'.{uuid4().hex}.partial')
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with temporary_path.open('xb') as file:
            shutil.copyfileobj(content, file)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
