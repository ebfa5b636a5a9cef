"""Finds images that are copies of each other."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress

from mmcis.utils.files import compute_file_digest

_PROBE_BYTES = 4096


def find_identical_files(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to the first of `paths` with the same content. An unreadable file equals only itself."""
    originals = {path: path for path in paths}
    groups = [list(originals)]
    # Each key costs more than the previous one, and is computed only for the files that are still tied.
    for get_key in (os.path.getsize, _hash_middle, compute_file_digest):
        groups = [subgroup for group in groups for subgroup in _find_ties(group, get_key)]
    for group in groups:
        originals.update(dict.fromkeys(group, group[0]))
    return originals


def group_copies(paths: Iterable[str]) -> dict[str, str]:
    """Map each path to the key of its group: identical files, and Roboflow's augmentations of one image."""
    parents = find_identical_files(paths)

    def find_root(path: str) -> str:
        while parents[path] != path:
            parents[path] = parents[parents[path]]
            path = parents[path]
        return path

    first_copies: dict[str, str] = {}
    for path in parents:
        # Roboflow names each copy <original name>.rf.<hash>.<suffix>.
        original_name, separator, _ = os.path.basename(path).partition('.rf.')
        if separator:
            parents[find_root(path)] = find_root(first_copies.setdefault(original_name, path))
    return {path: find_root(path) for path in parents}


def _find_ties(paths: list[str], get_key: Callable[[str], Hashable]) -> list[list[str]]:
    by_key = defaultdict(list)
    for path in paths:
        with suppress(OSError):
            by_key[get_key(path)].append(path)
    return [group for group in by_key.values() if len(group) > 1]


def _hash_middle(path: str) -> bytes:
    with open(path, 'rb') as file:
        file.seek(os.path.getsize(path) // 2)
        return hashlib.sha256(file.read(_PROBE_BYTES)).digest()
