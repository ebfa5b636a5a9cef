"""COCO JSON, including the dialects of LVIS and of labeling tools."""

import os
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmcis.datasets.image_io import ImageReadError, check_size, read_header
from mmcis.datasets.masks import parse_mask, transform_polygons
from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.coco_fields import Entry, iter_entries, load_json, normalize_id
from mmcis.datasets.readers.collector import InstanceCollector
from mmcis.datasets.readers.files import read_excerpt
from mmcis.datasets.readers.image_paths import resolve_image_paths, select_image_directory
from mmcis.datasets.readers.labelme import is_labelme_file
from mmcis.datasets.readers.unsupported_formats import identify_unsupported_format
from mmcis.datasets.splits import parse_split
from mmcis.structures.annotations import Annotations, ImageRecord
from mmcis.utils.errors import InputError

UNKNOWN_IMAGE = 'annotations of an image that the file does not list'
UNKNOWN_CATEGORY = 'annotations without a category that the file lists'
CVAT_MASK = 'CVAT or Datumaro masks with `iscrowd` read as objects'
LABEL_STUDIO_ROTATION = 'EXIF-rotated images whose Label Studio polygons were rescaled to the upright size'

_COCO_KEYS = re.compile(r'"(images|annotations)"\s*:\s*\[|"image_id"\s*:')
_OTHER_TASK = re.compile('(person_keypoints|captions|image_info|stuff)_')
_DATUMARO_LICENSES = [{'name': '', 'id': 0, 'url': ''}]


@ANNOTATION_READERS.register_module('CocoDataset')
class CocoReader(AnnotationReader):
    """Does not use an annotation's `id` or `area`, nor its `bbox` if it has a mask."""

    def matches_path(self, path: Path) -> bool:
        return path.suffix.lower() == '.json' and not is_labelme_file(path)

    def find_files(self, root: Path, paths: Sequence[Path]) -> list[Path]:
        files = [
            path
            for path in paths
            if path.suffix.lower() == '.json'
            and _COCO_KEYS.search(read_excerpt(path))
            and not identify_unsupported_format(path)
        ]
        # A split whose file is empty or corrupt must be reported, not left out.
        if names := {path.name for path in files}:
            files += [
                path
                for path in sorted(set(paths) - set(files))
                if path.suffix.lower() == '.json'
                and (path.name in names or (parse_split(_get_subset(path)) and not path.stat().st_size))
            ]
        # COCO and CVAT keep keypoints and captions in files beside those of the instances.
        return [path for path in files if not _OTHER_TASK.match(path.name)] or files

    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        data = load_json(path)
        used_ids = {
            normalize_id(entry.fields.get('category_id')) for entry in iter_entries(data, 'annotations')
        }
        names, category_ids = parse_categories(data, used_ids)
        directories = options.list_image_directories(path, _get_subset(path))
        images, directory = _parse_images(data, directories, names, options.export_root is not None)
        collector = InstanceCollector()
        for entry in iter_entries(data, 'annotations'):
            image = images.get(entry.parse_id('image_id'))
            # VIA writes a region without a class with a null or missing `category_id`.
            name = (
                None if entry.fields.get('category_id') is None else names.get(entry.parse_id('category_id'))
            )
            if image is None or name is None:
                collector.skip_annotation(image, UNKNOWN_IMAGE if image is None else UNKNOWN_CATEGORY)
                continue
            crowd, ignore = entry.parse_flag('iscrowd'), entry.parse_flag('ignore')
            if crowd and not ignore and options.crowds == 'auto' and _is_datumaro_object(entry, data):
                crowd = False
                collector.repaired[CVAT_MASK] += 1
            segmentation = entry.fields.pop('segmentation', None)
            if entry.fields.get('isbbox') is True:  # COCO Annotator also writes a box as a polygon.
                segmentation = None
            try:
                collector.add_instance(
                    image,
                    name,
                    segmentation,
                    box_polygon=entry.parse_box_polygon(),
                    crowd=crowd,
                    ignore=ignore,
                )
            except InputError as error:
                raise InputError(f'{entry.location}, a {name!r} in {image.path}: {error}.') from None
        if is_label_studio_export(data):
            for image in images.values():
                _rescale_to_upright_size(image, collector)
        ordered_ids = sorted((key for key in names if key in used_ids), key=_get_natural_sort_key)
        return Annotations(
            list(images.values()),
            tuple(dict.fromkeys(names[key] for key in ordered_ids)),
            skipped=dict(collector.skipped),
            repaired=dict(collector.repaired),
            category_ids=category_ids,
            image_directory=str(directory),
        )


def _get_subset(path: Path) -> str:
    return path.stem.removeprefix('instances_')


def parse_categories(data: Any, used_ids: set[str | None]) -> tuple[dict[str, str], dict[str, int | str]]:
    """Return the name of each normalized id, and the original id of each name."""
    names: dict[str, str] = {}
    category_ids: dict[str, int | str] = {}
    # Used categories come first, because Roboflow adds an unused one that repeats the name of another.
    for entry in sorted(
        iter_entries(data, 'categories'), key=lambda entry: entry.parse_id('id') not in used_ids
    ):
        key = entry.parse_id('id')
        if key in used_ids or entry.has_name('name'):
            name = unicodedata.normalize('NFC', entry.parse_name('name'))
            if names.setdefault(key, name) != name and key in used_ids:
                raise _build_duplicate_id_error('category', key, names[key], name)
            category_ids.setdefault(name, entry.get_original_id())
    return names, category_ids


def _parse_images(
    data: Any, directories: list[Path], names: dict[str, str], is_export: bool
) -> tuple[dict[str, ImageRecord], Path]:
    def parse_class_set(entry: Entry, key: str) -> frozenset[str]:
        return frozenset(names[category_id] for category_id in entry.parse_ids(key) if category_id in names)

    entries = list(iter_entries(data, 'images'))
    references = list(map(get_image_references, entries))
    if is_export:  # Its own images take precedence over absolute paths that also exist.
        references = [list(dict.fromkeys([paths[0].lstrip('/'), *paths])) for paths in references]
    directory = select_image_directory(references, directories)
    file_names = resolve_image_paths(references, directory)
    images: dict[str, ImageRecord] = {}
    for entry, file_name in zip(entries, file_names, strict=True):
        key, path = entry.parse_id('id'), os.path.join(directory, file_name)
        height, width = entry.parse_side('height'), entry.parse_side('width')
        if not (height and width):
            height, width = read_header(path).upright
        check_size(height, width, f'{entry.location} ({file_name})')
        if os.path.isabs(file_name):
            file_name = os.path.relpath(file_name, directory)
        image = ImageRecord(entry.get_original_id(), path, height, width, file_name=file_name)
        if entry.fields.get('not_exhaustive_category_ids'):
            image.not_exhaustive = parse_class_set(entry, 'not_exhaustive_category_ids')
        if entry.fields.get('neg_category_ids') is not None:
            image.verified_absent = parse_class_set(entry, 'neg_category_ids')
        if images.setdefault(key, image) != image:
            descriptions = (
                f'{record.path} ({record.width} x {record.height})' for record in (images[key], image)
            )
            raise _build_duplicate_id_error('image', key, *descriptions)
    return images, directory


def get_image_references(entry: Entry) -> list[str]:
    """COCO Annotator has only the base name in `file_name`, and the directories in `path`. LVIS has a URL."""
    references = [str(entry.fields[key]) for key in ('file_name', 'path', 'coco_url') if entry.has_name(key)]
    if entry.has_name('path') and re.split(r'[/\\]', str(entry.fields['path']))[-1] == references[0]:
        # The image directory takes precedence over an absolute `path` that also exists.
        path = str(entry.fields['path'])
        return [path.lstrip('/'), path, *references[2:]]
    return references or [entry.parse_name('file_name')]


def _is_datumaro_object(entry: Entry, data: dict[str, Any]) -> bool:
    """Datumaro, which writes CVAT's exports, sets `iscrowd` on every bitmap mask."""
    from_datumaro = (
        isinstance(entry.fields.get('attributes'), dict) or data.get('licenses') == _DATUMARO_LICENSES
    )
    marked_by_user = any(
        key.lower() in ('crowd', 'iscrowd', 'is_crowd') and str(value).lower() in ('1', 'true')
        for key, value in entry.get_attributes().items()
    )
    return from_datumaro and isinstance(entry.fields.get('segmentation'), dict) and not marked_by_user


def is_label_studio_export(data: dict[str, Any]) -> bool:
    return bool(re.search('label[ _-]?studio', str(data.get('info')), re.IGNORECASE)) or any(
        re.search('/data/(upload|local-files)/', str(image.get('file_name'))) for image in data['images']
    )


def _rescale_to_upright_size(image: ImageRecord, collector: InstanceCollector) -> None:
    """Label Studio displays an image upright, but multiplies its relative coordinates by the stored size."""
    if any(isinstance(instance.mask, dict) for instance in image.instances):
        return
    with suppress(ImageReadError):  # `check_data` reports all unreadable images together.
        header = read_header(image.path)
        if (image.height, image.width) == header.stored != header.upright:
            height, width = header.upright
            matrix = [[width / image.width, 0, 0], [0, height / image.height, 0]]
            image.height, image.width = height, width
            for instance in image.instances:
                instance.mask, instance.size = transform_polygons(instance.mask, matrix), header.upright
            image.instances = [
                instance for instance in image.instances if parse_mask(instance.mask, height, width)
            ]
            collector.repaired[LABEL_STUDIO_ROTATION] += 1


def _build_duplicate_id_error(entry_type: str, key: str, first: str, second: str) -> InputError:
    return InputError(
        f'the {entry_type} id {key} refers to both {first!r} and {second!r}, so its annotations are '
        f'ambiguous. Give each {entry_type} a unique id.'
    )


def _get_natural_sort_key(key: str) -> list[tuple[float, str]]:
    """Sorts 2 before 10, and 'c2' before 'c10'."""
    return [
        (float(number or 'inf'), text) for number, text in re.findall(r'(^-[0-9]+|[0-9]+)|([^0-9]+)', key)
    ]
