"""Finds the images of a YOLO dataset's splits, and the label file of each image."""

import os
import posixpath
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mmcis.datasets.readers.base import ReaderOptions
from mmcis.datasets.readers.files import get_stem_key, index_images, list_files, read_text
from mmcis.datasets.readers.image_paths import (
    iter_path_candidates,
    resolve_image_paths,
    select_image_directory,
)
from mmcis.datasets.readers.yolo_config import CLASS_LIST_NAMES, YoloConfig
from mmcis.datasets.splits import parse_split
from mmcis.utils.errors import InputError


class Sample(NamedTuple):
    """An image without a label file has no objects. A label file without an image cannot be used."""

    image_path: str | None
    label_path: str | None


class YoloLayout:
    def __init__(self, config_path: Path, config: YoloConfig, options: ReaderOptions) -> None:
        self.config_path, self.config, self.options = config_path, config, options
        self.root = Path(os.path.abspath(config_path.parent))
        if self.root.name.lower() == 'labels' and not config.references:  # LabelImg keeps classes.txt there.
            self.root = self.root.parent
        self.references = config.references or self._find_split_directories()

    def list_splits(self) -> set[str]:
        """Roboflow names all three splits, whether or not they exist."""
        existing = {
            split for split, references in self.references.items() if any(map(self._resolve, references))
        }
        return existing | ({'train'} & set(self.references)) or set(self.references)

    def list_samples(self, split: str) -> list[Sample]:
        samples = []
        for reference in self.references[split]:
            if (path := self._resolve(reference)) is None:
                raise InputError(
                    f'its `{split}` path, {reference}, does not exist, '
                    f'nor a trailing part of it under {self.root}.'
                )
            samples += self._read_list(path) if path.is_file() else self._scan_directory(path)
        return list(dict.fromkeys(samples))

    def _find_split_directories(self) -> dict[str, list[str]]:
        references: dict[str, list[str]] = {}
        for pattern in ('labels/*/', '*/labels/'):
            for path in sorted(self.root.glob(pattern)):
                parts = path.relative_to(self.root).parts
                if split := parse_split(parts[0]) or parse_split(parts[1]):
                    references.setdefault(split, []).append(
                        _swap_component('/'.join(parts), 'labels', 'images')
                    )
        return references if 'train' in references else {'train': ['.']}

    def _resolve(self, reference: str) -> Path | None:
        """Return the directory or image list. An export without images has only the labels' directory."""
        for path in self._iter_candidates(reference):
            has_labels = os.path.isdir(_swap_component(path.as_posix(), 'images', 'labels'))
            if (path.exists() or has_labels) and self.options.is_allowed(path):
                return path
        return None

    def _iter_candidates(self, reference: str) -> Iterator[Path]:
        joined = posixpath.normpath(posixpath.join(self.config.root, reference))
        # Roboflow's `../train/images` is beside data.yaml, whatever the parent directory contains.
        names = [reference[3:]] if reference.startswith('../') and not self.config.root else []
        names += [name for _, name in iter_path_candidates(joined)]
        for name in dict.fromkeys([*names, reference]):
            path = Path(os.path.normpath(self.root / os.path.expanduser(name)))
            # A reference such as `/` would scan the whole file system.
            if name and path != Path(path.anchor or os.sep):
                yield path

    def _scan_directory(self, directory: Path) -> list[Sample]:
        if any((directory / name).is_dir() for name in ('images', 'labels')):
            has_separate_images = (directory / 'images').exists() or not index_images(os.listdir(directory))
            directory = directory / 'images' if has_separate_images else directory
        label_directory = Path(_swap_component(directory.as_posix(), 'images', 'labels'))
        if (directory / 'labels').is_dir():
            label_directory = directory / 'labels'
        image_names = list_files(directory)
        if label_directory == directory or not label_directory.is_dir():
            label_directory, label_names = directory, image_names
        else:
            label_names = list_files(label_directory)
        images = index_images(image_names)
        labels = {
            get_stem_key(_swap_component(name, 'labels', 'images')): os.path.join(label_directory, name)
            for name in label_names
            if name.lower().endswith('.txt')
            and (get_stem_key(name) in images or not self._is_metadata(name, label_directory))
        }
        if not images:
            return self._match_external_images(labels, label_directory)
        samples = [
            Sample(os.path.join(directory, name), labels.get(key))
            for key, names in images.items()
            for name in _check_unique(names, labels.get(key))
        ]
        return samples + [Sample(None, path) for key, path in labels.items() if key not in images]

    def _is_metadata(self, name: str, directory: Path) -> bool:
        base_name = posixpath.basename(name)
        is_image_list = directory == self.root and parse_split(get_stem_key(name)) is not None
        return base_name in CLASS_LIST_NAMES or base_name.startswith('README') or is_image_list

    def _match_external_images(self, labels: dict[str, str], label_directory: Path) -> list[Sample]:
        """The image directory may hold other splits too, so only the images with a label file are used."""
        directory = self.options.image_directory
        if directory is None and labels:
            raise InputError(
                f'there are no images for the labels in {label_directory}. Pass the image directory.'
            )
        images = index_images(list_files(directory)) if directory else {}
        subset = label_directory.parent.name if label_directory.name == 'labels' else label_directory.name
        samples = []
        for key, label_path in labels.items():
            candidates = [
                f'{subset}/images/{key}',
                *(name for _, name in iter_path_candidates(f'images/{subset}/{key}')),
            ]
            names = next((images[name] for name in candidates if name in images), None)
            image_path = (
                os.path.abspath(os.path.join(directory or '', _check_unique(names, label_path)[0]))
                if names
                else None
            )
            samples.append(Sample(image_path, label_path))
        return samples

    def _read_list(self, path: Path) -> list[Sample]:
        try:
            lines = [line.strip().replace('\\', '/') for line in read_text(path).splitlines() if line.strip()]
        except InputError as error:
            raise InputError(f'{path.name}: {error}') from None
        references = [[line] for line in dict.fromkeys(lines)]
        directories = [
            path.parent,
            self.root,
            *self.options.list_image_directories(self.config_path, path.stem),
        ]
        if self.options.image_directory is not None:
            directories.append(self.options.image_directory)
        directory = select_image_directory(references, directories)
        samples = []
        for (line,), file_name in zip(references, resolve_image_paths(references, directory), strict=True):
            image_path = Path(os.path.abspath(directory / file_name)).as_posix()
            stem = os.path.splitext(image_path)[0]
            candidates = [_swap_component(f'{stem}.txt', 'images', 'labels'), f'{stem}.txt']
            if not Path(image_path).is_relative_to(path.parent):
                # The labels are in the export even if the images are not.
                listed_name = _swap_component(f'{os.path.splitext(line)[0]}.txt', 'images', 'labels')
                candidates[:0] = (
                    os.path.join(path.parent, name) for _, name in iter_path_candidates(listed_name)
                )
            samples.append(Sample(image_path, next(filter(os.path.isfile, candidates), None)))
        return samples


def _swap_component(path: str, old: str, new: str) -> str:
    """Replace the last component that is `old`, or `old` with a capital letter."""
    parts = path.split('/')
    for index in reversed(range(len(parts))):
        if parts[index] in (old, old.title()):
            parts[index] = new if parts[index] == old else new.title()
            break
    return '/'.join(parts)


def _check_unique(image_names: list[str], label_path: str | None) -> list[str]:
    if label_path and len(image_names) > 1:
        raise InputError(
            f'{label_path} could label any of {", ".join(image_names)}. Rename or remove the others.'
        )
    return image_names
