"""Compares the spellings of class names."""

import re
import unicodedata
from collections.abc import Iterable, Iterator

#: Keeps the separators that carry meaning: the hyphens of 'A-' and '-1', and any between digits ('1-2').
_SEPARATORS = re.compile(r'(?<=[^\W\d_])[\s_-]+(?=[^\W_])|(?<=\d)[\s_-]+(?=[^\W\d_])|^[\s_]+|[\s_]+$')


def find_similar_names(names: Iterable[str], other_names: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each of `other_names` that is missing from `names`, after its other spelling in `names`."""
    by_key: dict[str, list[str]] = {}
    for name in names:
        by_key.setdefault(get_spelling_key(name), []).append(name)
    for other_name in other_names:
        spellings = by_key.get(get_spelling_key(other_name))
        if spellings and other_name not in spellings:
            yield spellings[0], other_name


def get_spelling_key(name: str) -> str:
    """Return a key that is equal for names that differ only in case, spacing, `_` or `-`."""
    folded = re.sub('[\u200b-\u200f\ufeff]', '', unicodedata.normalize('NFKC', name).casefold())
    return _SEPARATORS.sub('', folded) or name


def format_spelling_error(first: str, second: str) -> str:
    return (
        f'The classes {first} and {second} differ only in case or spacing. Use one spelling if they are one '
        'class, or give them distinct names.'
    )
