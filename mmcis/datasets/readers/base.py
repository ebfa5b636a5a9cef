"""The interface of an annotation format."""

import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from mmengine.registry import Registry

from mmcis.structures.annotations import Annotations

#: Not in `mmcis.registry`, which imports torch.
ANNOTATION_READERS = Registry('annotation reader', scope='mmcis')


@dataclass(frozen=True)
class ReaderOptions:
    """The keys of a `dataset` config that concern a reader, and where its file was found.

    Attributes:
        split: one of the file's `list_splits`.
        export_root: the directory, or the extracted archive, that `ann_file` names in place of a file.
    """

    data_root: Path = Path()
    data_prefix: Mapping[str, Path] = field(default_factory=dict)
    crowds: str = 'auto'
    split: str = 'train'
    export_root: Path | None = None
    is_archive: bool = False

    @property
    def image_directory(self) -> Path | None:
        """The directory that the user named, if any."""
        return self.data_root / self.data_prefix['img'] if 'img' in self.data_prefix else None

    def list_image_directories(self, path: Path, subset: str) -> list[Path]:
        """List the directories in which tools put the images of `subset`, in order of preference."""
        own_roots = [path.parent]
        if path.parent.name.lower() == 'annotations':
            own_roots.append(path.parent.parent)
        named_roots = [self.image_directory] if self.image_directory else []
        if self.export_root is not None:
            roots = [*own_roots, *named_roots]
        elif named_roots:
            roots = named_roots
        else:
            roots = own_roots if self.data_root == Path() else [self.data_root, *own_roots]
        subdirectories = ('', f'images/{subset}', subset, f'{subset}/images', 'images', 'JPEGImages')
        directories = [root / name.lstrip('/') for root in roots for name in subdirectories]
        # As in mmdet, a config without `data_root` and `data_prefix` is relative to the working directory.
        if not (self.export_root or self.data_prefix):
            directories.append(self.data_root)
        return [directory for directory in dict.fromkeys(directories) if self.is_allowed(directory)]

    def is_allowed(self, path: str | Path) -> bool:
        """An archive can refer only to its own files and to those in the image directory."""
        return not self.is_archive or any(
            Path(os.path.abspath(path)).is_relative_to(os.path.abspath(root))
            for root in (self.export_root, self.image_directory)
            if root is not None
        )


class AnnotationReader(ABC):
    """Parses one format. Register a subclass in `ANNOTATION_READERS` under its `dataset.type`.

    A reader handles only what is specific to its format. `InstanceCollector` validates masks,
    `resolve_image_paths` finds images, and `repair_annotations` is applied to the result.
    """

    @abstractmethod
    def matches_path(self, path: Path) -> bool:
        """Return whether `path` is in this format. A match takes precedence over `dataset.type`."""

    def find_files(self, root: Path, paths: Sequence[Path]) -> list[Path]:
        """Return the annotation files among `paths`, which are the files under `root` other than images.

        A format with one file per image returns their directories, and `read_file` then receives `root`.
        """
        return []

    def list_splits(self, path: Path, options: ReaderOptions) -> set[str]:
        """Return those of 'train', 'val' and 'test' that `path` defines, if it has splits."""
        return set()

    def locate_file(self, data_root: Path, ann_file: Path) -> Path:
        return data_root / ann_file

    @abstractmethod
    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        """Raise `InputError` for invalid content. The caller prefixes its message with `path`."""
