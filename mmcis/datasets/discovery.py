"""Detects the format of a file, directory or zip archive, and finds the annotation files of each split."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

from mmcis.datasets.image_io import IMAGE_SUFFIXES
from mmcis.datasets.readers import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.files import list_files
from mmcis.datasets.readers.unsupported_formats import SUPPORTED_FORMATS, format_unsupported_error
from mmcis.datasets.splits import SPLITS, find_split
from mmcis.datasets.zip_exports import extract_zip
from mmcis.utils.errors import InputError, format_list

_MAX_IDENTIFIED_FILES = 200


@dataclass(frozen=True)
class Export:
    """The annotation files that one path of the user's stands for."""

    reader: AnnotationReader
    options: ReaderOptions
    files_by_split: dict[str, list[Path]]

    def select_split(self, split: str | None) -> str:
        """Validate `split`. The default is the training split, or the only one."""
        splits = [name for name in SPLITS if name in self.files_by_split]
        split = split or (splits[0] if len(splits) == 1 else 'train')
        if split not in splits:
            raise InputError(f'it has no split {split!r}, only {" and ".join(map(repr, splits))}.')
        return split


def open_export(path: Path, options: ReaderOptions, dataset_type: str = 'CocoDataset') -> Export:
    if path.is_dir() or (path.is_file() and _is_zip(path)):
        root = path if path.is_dir() else _skip_wrapper_directory(extract_zip(path))
        options = replace(options, export_root=root, is_archive=root != path)
        reader, files = _find_annotation_files(root)
    else:
        root, reader, files = None, select_reader(path, dataset_type), [path]
    files_by_split = defaultdict(list)
    for file in files:
        try:
            splits = reader.list_splits(file, options)
        except InputError as error:
            raise InputError(f'{file.relative_to(root)}: {error}' if root else str(error)) from None
        for split in splits or [_infer_split(file, root)]:
            files_by_split[split].append(file)
    for split_files in files_by_split.values():
        # Batches have one name in several directories. CVAT's subsets are all named instances_<subset>.json.
        if len({re.sub('^instances_.*', '', file.name) for file in split_files}) > 1:
            raise _build_ambiguity_error(split_files)
    return Export(reader, options, dict(files_by_split))


def select_reader(path: Path, dataset_type: str) -> AnnotationReader:
    """The file's format overrides `type`, so that a child of a VOC config only has to name its COCO file."""
    readers = [
        ANNOTATION_READERS.module_dict[name]() for name in (dataset_type, *ANNOTATION_READERS.module_dict)
    ]
    return next((reader for reader in readers if reader.matches_path(path)), readers[0])


def _is_zip(path: Path) -> bool:
    with path.open('rb') as file:
        has_signature = file.read(4) == b'PK\x03\x04'
    return path.suffix.lower() == '.zip' or (has_signature and not format_unsupported_error([path]))


def _skip_wrapper_directory(root: Path) -> Path:
    """An archive of a directory has that directory as its only entry."""
    entries = list(root.iterdir())
    return (
        entries[0] if len(entries) == 1 and entries[0].is_dir() and not find_split(entries[0].name) else root
    )


def _find_annotation_files(root: Path) -> tuple[AnnotationReader, list[Path]]:
    paths = [root / name for name in list_files(root) if not name.lower().endswith(IMAGE_SUFFIXES)]
    readers = [reader_class() for reader_class in ANNOTATION_READERS.module_dict.values()]
    matches = [(reader, files) for reader in readers if (files := reader.find_files(root, paths))]
    # A format of one file per image has no other path than its directory, so it takes precedence there.
    matches = [match for match in matches if root in match[1]] or matches
    if len(matches) > 1:
        raise _build_ambiguity_error([file for _, files in matches for file in files])
    if not matches:
        raise InputError(
            format_unsupported_error(paths[:_MAX_IDENTIFIED_FILES])
            or f'it contains no annotations in a format that mmcis reads. {SUPPORTED_FORMATS}'
        )
    reader, files = matches[0]
    return reader, [root] if files[0].is_dir() else files


def _infer_split(file: Path, root: Path | None) -> str:
    if root is None or file == root:
        return 'train'
    directories = Path(os.path.relpath(file.parent, root)).parts
    return find_split('/'.join([*directories, *re.split('[_.-]', file.stem)])) or 'train'


def _build_ambiguity_error(files: list[Path]) -> InputError:
    return InputError(
        f'it contains several sets of annotations:{format_list(files)}\n'
        'Pass one of them, and any others with --include.'
    )
