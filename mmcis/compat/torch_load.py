"""Selects a reader that runs no code, for the file's format and the installed torch."""

from collections.abc import Mapping
from typing import IO, Any

import torch
from torch import serialization

from mmcis.compat import restricted_unpickler

#: Before 2.10, `weights_only=True` is unsafe (CVE-2026-24747).
HAS_SAFE_READER = torch.__version__ >= '2.10'


def is_zip_file(file: IO[bytes]) -> bool:
    is_zip = file.read(2) == b'PK'
    file.seek(0)
    return is_zip


def load_weights_only(file: IO[bytes], placeholders: Mapping[str, type]) -> Any:
    """Read tensors and built-in containers. `placeholders` replaces the process's own safe globals."""
    if not is_zip_file(file):
        return restricted_unpickler.load_legacy(file, placeholders)
    if not HAS_SAFE_READER:
        return restricted_unpickler.load_zipped(file, placeholders)
    safe_globals = serialization.get_safe_globals()
    serialization.clear_safe_globals()
    serialization.add_safe_globals([(placeholder, name) for name, placeholder in placeholders.items()])
    try:
        return torch.load(file, map_location='cpu', weights_only=True)
    finally:
        serialization.clear_safe_globals()
        serialization.add_safe_globals(safe_globals)
