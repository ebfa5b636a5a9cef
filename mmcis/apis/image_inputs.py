"""Expands the inputs of a prediction into a list of uniquely named images."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmcis.datasets.image_io import IMAGE_SUFFIXES
from mmcis.utils.errors import InputError

Source = str | os.PathLike | np.ndarray


class InputImage(NamedTuple):
    source: Path | np.ndarray
    name: str  #: the path relative to its input directory
    is_explicit: bool = True  #: False if it was found by searching a directory


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def get_drawing_name(image_name: str) -> str:
    return image_name if has_image_suffix(image_name) else f'{image_name}.jpg'


class ImageInputs:
    """The images that files, directories and arrays stand for.

    Args:
        is_output: given an input directory and a file in it, whether an earlier prediction wrote that file.

    Attributes:
        skipped: every other entry of the directories, by reason.
    """

    def __init__(self, inputs: Source | Sequence[Source], is_output: Callable[[Path, Path], bool]) -> None:
        self._is_output = is_output
        self.skipped: dict[str, list[Path]] = defaultdict(list)
        sources = [inputs] if isinstance(inputs, str | os.PathLike | np.ndarray) else list(inputs)
        groups = [self._expand_source(source, index) for index, source in enumerate(sources)]
        self.images = [image for group in groups for image in group]
        if len({get_drawing_name(image.name) for image in self.images}) < len(self.images):
            self.images = [
                image._replace(name=f'{index}/{image.name}')
                for index, group in enumerate(groups)
                for image in group
            ]

    def _expand_source(self, source: Source, index: int) -> list[InputImage]:
        if isinstance(source, np.ndarray):
            return [InputImage(source, f'{index}.jpg')]
        root = Path(source).expanduser()
        if not root.exists():
            raise InputError(f'There is no image or directory {root}.')
        if not root.is_dir():
            return [InputImage(root, root.name)]
        paths = sorted(self._search_directory(root))
        if not paths:
            raise InputError(f'{root} contains no image ({", ".join(IMAGE_SUFFIXES)}).')
        return [InputImage(path, path.relative_to(root).as_posix(), is_explicit=False) for path in paths]

    def _search_directory(self, root: Path) -> Iterator[Path]:
        # A link to an ancestor is a cycle, and would also add that ancestor's other files.
        visited, directories = set(root.resolve().parents), deque([root])
        while directories:
            directory = directories.popleft()
            real_path = directory.resolve()
            if real_path in visited:
                self.skipped['link to a directory that is already searched, or to a parent'].append(directory)
                continue
            visited.add(real_path)
            try:
                paths = sorted(directory.iterdir())
            except OSError as error:
                self.skipped[f'unreadable directory ({error.strerror})'].append(directory)
                continue
            for path in paths:
                if path.name.startswith('.'):
                    self.skipped['hidden file or directory'].append(path)
                elif os.path.isdir(path):
                    # Links go last, so that an image is named by its direct path if it has one.
                    (directories.append if path.is_symlink() else directories.appendleft)(path)
                elif self._is_output(root, path):
                    self.skipped['output of an earlier prediction'].append(path)
                elif not has_image_suffix(path.name):
                    self.skipped[f'file with the unsupported suffix {path.suffix.lower()!r}'].append(path)
                elif os.path.exists(path) and not os.path.isfile(path):
                    self.skipped['special file'].append(path)
                else:
                    yield path
