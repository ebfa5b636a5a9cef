"""Finds images on disk from the paths and URLs that labeling tools write. Nothing is downloaded."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from mmcis.datasets.splits import parse_split
from mmcis.structures.annotations import ImageRecord

_NUM_PROBES = 16
#: `default` is CVAT's name for the only subset.
_DIRECTORY_NAMES = ('images', 'default')


class _Match(NamedTuple):
    reference: str
    file_name: str
    #: The number of leading components of `reference` that were removed to find the file.
    num_removed: int


def resolve_image_paths(references: Sequence[Sequence[str]], image_directory: Path) -> list[str]:
    """Return each image's path, relative to `image_directory` unless its reference is absolute.

    Tools write the paths of the machine that they ran on, so the longest trailing part that exists is used.
    Of different references that lead to one file, only the one with the fewest removed components gets it.
    An image that is not found keeps its first reference, for `check_data` to report.

    Args:
        references: for each image, its paths or URLs in order of preference.
    """
    directory = os.fspath(image_directory)
    normalized = [[reference.replace('\\', '/') for reference in options] for options in references]
    matches = [next(_iter_matches(options, directory), None) for options in normalized]
    claims: dict[str, set[_Match]] = defaultdict(set)
    for match in filter(None, matches):
        claims[match.file_name].add(match)

    def is_unambiguous(match: _Match) -> bool:
        rivals = (other for other in claims[match.file_name] if other != match)
        return not match.num_removed or all(match.num_removed < other.num_removed for other in rivals)

    return [
        match.file_name if match and is_unambiguous(match) else options[0]
        for match, options in zip(matches, normalized, strict=True)
    ]


def select_image_directory(references: Sequence[Sequence[str]], directories: Sequence[Path]) -> Path:
    """Return the first of `directories` that contains the most of a sample of the images."""
    probes = [
        [reference.replace('\\', '/') for reference in options]
        for options in references[:: len(references) // _NUM_PROBES + 1]
    ]
    return max(
        filter(os.path.isdir, directories),
        key=lambda directory: sum(any(_iter_matches(options, str(directory))) for options in probes),
        default=directories[0],
    )


def infer_image_directory(paths: Sequence[str], root: str) -> str:
    """Return the innermost directory of all `paths` that is named `images` or after a split, or else `root`.

    Args:
        paths, root: absolute paths. If some of `paths` are outside `root`, their common directory is used.
    """
    common_path = Path(os.path.commonpath([os.path.dirname(path) for path in paths] or [root]))
    if not common_path.is_relative_to(root):
        return str(common_path)
    directories = (path for path in (common_path, *common_path.parents) if path.is_relative_to(root))
    return str(
        next(
            (path for path in directories if path.name.lower() in _DIRECTORY_NAMES or parse_split(path.name)),
            root,
        )
    )


def set_file_names(images: Iterable[ImageRecord], image_directory: str | Path) -> None:
    for image in images:
        image.file_name = os.path.relpath(image.path, image_directory).replace(os.sep, '/')


def _iter_matches(references: Sequence[str], directory: str) -> Iterator[_Match]:
    for reference in references:
        for num_removed, file_name in iter_path_candidates(reference):
            if os.path.isfile(os.path.join(directory, file_name)):
                yield _Match(reference, file_name, num_removed)


def iter_path_candidates(reference: str) -> Iterator[tuple[int, str]]:
    """Yield each trailing part of `reference`, in each spelling, after the number of removed components."""
    yield 0, reference
    # Label Studio serves local storage as /data/local-files/?d=<path>. Any other query is a signature.
    url_path = re.sub(r'\?.*', '', re.sub(r'^.*\?d=', '', reference))
    decoded = dict.fromkeys([reference, unquote(url_path), unquote(unquote(url_path))])
    # macOS and its archives decompose accented letters.
    normalized = [unicodedata.normalize(form, name) for name in decoded for form in ('NFC', 'NFD')]
    spellings = [name.split('/') for name in dict.fromkeys([*decoded, *normalized])]
    for length in range(max(map(len, spellings)), 0, -1):
        for parts in spellings:
            if length <= len(parts):
                yield len(parts) - length, '/'.join(parts[-length:])
    # Label Studio prefixes the name of an uploaded file with a random id.
    for parts in spellings:
        if match := re.fullmatch('[0-9a-f]{8}(?:-|__)(.+)', parts[-1]):
            yield len(parts), match[1]
