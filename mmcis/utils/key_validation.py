"""Rejects unknown config keys, and suggests the key that was probably meant."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from mmcis.utils.errors import InputError


def find_similar_name(name: object, candidates: Iterable[str], cutoff: float = 0.6) -> str | None:
    matches = difflib.get_close_matches(str(name).lower(), list(candidates), n=1, cutoff=cutoff)
    return matches[0] if matches else None


def check_keys(config: Any, allowed_keys: Collection[str], path: str) -> None:
    """Check that `config`, whose dotted name is `path`, is None or a dict of `allowed_keys`."""
    if not isinstance(config, Mapping | None):
        raise InputError(f'`{path}` must be a dict, not {config!r}.')
    for key in config or ():
        if key not in allowed_keys:
            similar_key = find_similar_name(key, allowed_keys)
            suggestion = f'Did you mean `{path}.{similar_key}`? ' if similar_key else ''
            raise InputError(
                f'Unknown config key `{path}.{key}`. {suggestion}`{path}` accepts: {", ".join(allowed_keys)}.'
            )
