"""Identifies the source code that is running."""

import shutil
import subprocess
from pathlib import Path

SOURCE_ROOT = Path(__file__).parents[2]


def get_commit(root: Path = SOURCE_ROOT) -> str | None:
    """Return the hash of HEAD, with '-dirty' after uncommitted changes; None unless `root` is a checkout."""
    # Without the first test, git would report a project whose directory contains the installed package.
    if not (root / '.git').exists() or not shutil.which('git'):
        return None
    command = ['git', 'describe', '--always', '--dirty', '--abbrev=40', '--exclude=*']
    return subprocess.run(command, cwd=root, capture_output=True, text=True).stdout.strip() or None
