"""Recognizes the names that tools give to the training, validation and test splits."""

import re

SPLITS = ('train', 'val', 'test')

_SPLIT_NAME = re.compile(r'(?:(train|test)(?:ing)?|(val)(?:id|idation)?)[ _-]?(?:set|data|images)?\d*')


def parse_split(name: str) -> str | None:
    """Return the one of `SPLITS` that a name such as 'Validation' or 'train2017' stands for, if any."""
    match = _SPLIT_NAME.fullmatch(name.strip().lower())
    return (match[1] or match[2]) if match else None


def find_split(relative_path: str) -> str | None:
    """Return the split that the innermost such component of `relative_path` names."""
    return next(filter(None, map(parse_split, reversed(relative_path.split('/')))), None)
