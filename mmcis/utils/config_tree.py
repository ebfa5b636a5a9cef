"""Copies, traverses and compares configs, which are trees of dicts, lists and tuples."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mmengine.config import Config

#: mmengine's config inheritance leaves these keys behind.
INHERITANCE_KEYS = ('_scope_', '_delete_')


def remove_keys(value: Any, keys: Collection[str]) -> Any:
    """Return a copy in built-in containers, without `keys` at any level."""
    if isinstance(value, Mapping):
        return {key: remove_keys(item, keys) for key, item in value.items() if key not in keys}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(remove_keys(item, keys) for item in value)
    return value


def to_builtin(value: Any) -> Any:
    """Return a copy in built-in containers, without `INHERITANCE_KEYS`."""
    return remove_keys(value, INHERITANCE_KEYS)


def merge_trees(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Return a copy of `base` with `overrides` merged in, as a child config would."""
    merged = Config(to_builtin(base))
    merged.merge_from_dict(to_builtin(overrides))
    return to_builtin(merged.to_dict())


def iter_differences(old: Any, new: Any, path: str = '') -> Iterator[str]:
    """Describe each value that differs between two trees, by its dotted key."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in {**old, **new}:
            yield from iter_differences(old.get(key), new.get(key), f'{path}.{key}' if path else key)
    elif old != new:
        yield f'{path}: was {old!r}, is now {new!r}'


def to_json_value(value: Any) -> Any:
    """Return `value` as a JSON file would give it back, so that a tuple equals a list."""
    return json.loads(json.dumps(to_builtin(value), default=repr))


def iter_nested_dicts(value: Any, key: Any = None) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Yield every dict in a config, with the key of that dict or of the list that contains it."""
    if isinstance(value, dict):
        yield key, value
        for name, item in value.items():
            yield from iter_nested_dicts(item, name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from iter_nested_dicts(item, key)
