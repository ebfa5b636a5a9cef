"""LabelMe's JSON files, one per image, which AnyLabeling and X-AnyLabeling also write."""

import base64
import hashlib
import io
import math
import os
import re
import unicodedata
from array import array
from collections.abc import Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from mmcis.datasets.cache import get_cache_directory, write_cached_file
from mmcis.datasets.image_io import IMAGE_SUFFIXES, check_size, read_header
from mmcis.datasets.masks import parse_mask
from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.coco_fields import Entry
from mmcis.datasets.readers.collector import NO_AREA, InstanceCollector, Part
from mmcis.datasets.readers.files import get_stem_key, index_images, list_files, parse_json_file, read_excerpt
from mmcis.datasets.readers.geometry import build_ellipse, build_rectangle, place_bitmap
from mmcis.datasets.readers.image_paths import infer_image_directory, iter_path_candidates
from mmcis.datasets.splits import find_split
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError

OTHER_JSON = 'JSON files that are not in LabelMe format'
UNLABELED_IMAGE = 'images without a LabelMe file'
NO_LABEL = 'shapes without a label'
RECTANGLE = 'rectangles filled as masks, as LabelMe does'
EMBEDDED_IMAGE = 'images that exist only as `imageData`, decoded into the cache'

_LABELME_KEYS = re.compile(r'"(imagePath|imageData)"\s*:|"shapes"\s*:\s*\[')
_OTHER_FORMAT = re.compile(r'\A\s*\[|"(images|annotations)"\s*:\s*\[')
_MIN_ENCLOSED_RATIO = 0.9
_RECTANGLE_TYPES = ('rectangle', 'rotation', 'oriented_rectangle')
_TYPES_WITH_AREA = ('polygon', 'quadrilateral', 'circle', 'mask', *_RECTANGLE_TYPES)
_TYPES_WITHOUT_AREA = ('point', 'points', 'line', 'linestrip', 'polyline', 'cuboid')


def is_labelme_file(path: Path) -> bool:
    excerpt = read_excerpt(path) if path.suffix.lower() == '.json' else ''
    return bool(_LABELME_KEYS.search(excerpt)) and not _OTHER_FORMAT.search(excerpt)


@ANNOTATION_READERS.register_module('LabelMeDataset')
class LabelMeReader(AnnotationReader):
    """Reads one file, or all under a directory. Classes are ordered by name."""

    def matches_path(self, path: Path) -> bool:
        return is_labelme_file(path)

    def find_files(self, root: Path, paths: Sequence[Path]) -> list[Path]:
        directories: dict[Path, None] = {}
        for path in paths:
            if path.parent not in directories and is_labelme_file(path):
                directories[path.parent] = None
        return list(directories)

    def list_splits(self, path: Path, options: ReaderOptions) -> set[str]:
        return set(_group_by_split(list_files(path))) if path.is_dir() else set()

    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        root = path if path.is_dir() else path.parent
        file_names = list_files(root) if path.is_dir() else os.listdir(root)
        json_names = _group_by_split(file_names)[options.split] if path.is_dir() else [path.name]
        locator = _ImageLocator(root, file_names, options)
        collector = InstanceCollector()
        images: dict[str, ImageRecord] = {}
        sources: dict[str, str] = {}
        for json_name in json_names:
            if not is_labelme_file(root / json_name) and (root / json_name).stat().st_size:
                collector.skipped[OTHER_JSON] += 1
                continue
            try:
                image = _read_image_labels(root, json_name, locator, collector)
            except InputError as error:
                raise InputError(f'{json_name}: {error}' if path.is_dir() else str(error)) from None
            if sources.setdefault(image.path, json_name) != json_name:
                raise InputError(
                    f'{sources[image.path]} and {json_name} both label {image.path}. Remove one.'
                )
            image.id = len(images) + 1
            images[image.path] = image
        directories = {os.path.dirname(name) for name in json_names} if path.is_dir() else set()
        collector.skipped[UNLABELED_IMAGE] = sum(
            name.lower().endswith(IMAGE_SUFFIXES)
            and os.path.dirname(name) in directories
            and os.path.abspath(root / name) not in images
            for name in file_names
        )
        names = sorted({instance.name for image in images.values() for instance in image.instances})
        return collector.build_annotations(list(images.values()), names, locator.get_directory(list(images)))


class _ImageLocator:
    """Finds the image of a JSON file beside it, in the image directory, or inside the file."""

    def __init__(self, root: Path, file_names: list[str], options: ReaderOptions) -> None:
        self.root, self.options = os.path.abspath(root), options
        self.indices = {self.root: index_images(file_names)}
        if options.image_directory is not None:
            directory = os.path.abspath(options.image_directory)
            self.indices.setdefault(directory, index_images(list_files(directory)))

    def find_image(self, json_name: str, reference: str, *, search_tree: bool) -> str | None:
        reference, stem_key = reference.replace('\\', '/'), get_stem_key(json_name)
        namesakes = [
            os.path.join(directory, name)
            for directory, index in self.indices.items()
            for name in index.get(stem_key, ())
        ]
        # After an image and its JSON file are renamed, `imagePath` may name another image.
        is_renamed = get_stem_key(os.path.basename(reference)) != os.path.basename(stem_key)
        if len(namesakes) == 1 and is_renamed:
            return namesakes[0]
        parents = dict.fromkeys([os.path.dirname(json_name), ''])
        for directory in (os.path.join(base, parent) for base in self.indices for parent in parents):
            # A copied directory uses its own images, although an absolute `imagePath` may still exist.
            for _, name in iter_path_candidates(reference.lstrip('/')):
                path = os.path.normpath(os.path.join(directory, name))
                if os.path.isfile(path) and self.options.is_allowed(path):
                    return path
            if len(namesakes) == 1 and Path(namesakes[0]).parent == Path(directory):
                return namesakes[0]
        if os.path.isabs(reference) and os.path.isfile(reference) and self.options.is_allowed(reference):
            return reference
        # With a separate output directory, X-AnyLabeling writes only the base name.
        paths = self._paths_by_base_name.get(os.path.basename(reference), ()) if search_tree else ()
        return next(iter(paths)) if len(paths) == 1 else None

    @cached_property
    def _paths_by_base_name(self) -> dict[str, set[str]]:
        paths: dict[str, set[str]] = {}
        for directory, index in self.indices.items():
            for name in chain.from_iterable(index.values()):
                paths.setdefault(os.path.basename(name), set()).add(os.path.join(directory, name))
        return paths

    def get_directory(self, paths: list[str]) -> str:
        own_paths = [
            path for path in paths if not Path(path).is_relative_to(_get_embedded_directory())
        ] or paths
        return infer_image_directory(own_paths, self.root)


def _group_by_split(file_names: list[str]) -> dict[str, list[str]]:
    """Subdirectories are splits only if one of them is a training split."""
    splits = {
        name: find_split(os.path.dirname(name)) for name in file_names if name.lower().endswith('.json')
    }
    has_splits = 'train' in splits.values()
    groups: dict[str, list[str]] = {}
    for name, split in splits.items():
        groups.setdefault(split if split and has_splits else 'train', []).append(name)
    return groups


def _read_image_labels(
    root: Path, json_name: str, locator: _ImageLocator, collector: InstanceCollector
) -> ImageRecord:
    data = parse_json_file(root / json_name)
    if not isinstance(data, dict) or not isinstance(data.get('shapes'), list):
        raise InputError('it has no list `shapes`.')
    entry = Entry('the file', data)
    reference = entry.parse_name('imagePath') if entry.has_name('imagePath') else ''
    path = locator.find_image(json_name, reference, search_tree=not data.get('imageData'))
    if path is None and data.get('imageData'):
        path = _write_embedded_image(_decode_base64(data['imageData'], 'imageData'), json_name, reference)
        collector.repaired[EMBEDDED_IMAGE] += 1
    if path is None:
        raise InputError(f'its image, `imagePath` {reference!r}, does not exist. Pass the image directory.')
    height, width = entry.parse_side('imageHeight'), entry.parse_side('imageWidth')
    if not (height and width):
        height, width = read_header(path).upright
    check_size(height, width, path)
    image = ImageRecord(0, path, height, width)
    _add_shapes(image, data['shapes'], collector)
    return image


def _add_shapes(image: ImageRecord, shapes: list[Any], collector: InstanceCollector) -> None:
    groups: dict[tuple[str, str | int], list[tuple[Part, bool]]] = {}
    for index, shape in enumerate(shapes):
        entry = Entry(f'shapes[{index}]', shape)
        if not isinstance(shape, dict) or not entry.has_name('label'):
            collector.skip_annotation(image, NO_LABEL)
            continue
        shape_type = str(shape.get('shape_type') or 'polygon').strip().lower()
        try:
            part = _parse_shape(shape, shape_type, (image.height, image.width))
        except InputError as error:
            raise InputError(f'{entry.location}: {error}') from None
        except (KeyError, OverflowError, TypeError, ValueError):
            raise InputError(f'{entry.location} has `points` that do not form a {shape_type}.') from None
        if part is None:
            collector.skip_annotation(image, NO_AREA)
            continue
        group = index if shape.get('group_id') in (None, '') else entry.parse_id('group_id')
        name = unicodedata.normalize('NFC', entry.parse_name('label'))
        groups.setdefault((name, group), []).append((part, shape_type in _RECTANGLE_TYPES))
    for (name, _), members in groups.items():
        rectangles = [part for part, is_rectangle in members if is_rectangle]
        parts = [part for part, is_rectangle in members if not is_rectangle]
        # Tools group a mask with its bounding box.
        rectangles = [
            rectangle
            for rectangle in rectangles
            if not _encloses(rectangle, parts, (image.height, image.width))
        ]
        collector.repaired[RECTANGLE] += len(rectangles)
        collector.add_parts(image, name, parts + rectangles)


def _parse_shape(shape: dict[str, Any], shape_type: str, size: tuple[int, int]) -> Part | None:
    if shape_type in _TYPES_WITHOUT_AREA:
        return None
    if shape_type not in _TYPES_WITH_AREA:
        raise InputError(f'`shape_type` {shape_type!r:.40} is not one of {", ".join(_TYPES_WITH_AREA)}.')
    points = [float(value) for x, y in shape['points'] for value in (x, y)]
    if shape_type == 'mask':
        return place_bitmap(
            _decode_bitmap(shape.get('mask')), int(min(points[::2])), int(min(points[1::2])), size
        )
    if shape_type == 'circle' and len(points) >= 4:
        x, y, edge_x, edge_y = points
        radius = math.hypot(edge_x - x, edge_y - y)
        return build_ellipse(x, y, radius, radius)
    # X-AnyLabeling writes all four corners.
    if shape_type == 'rectangle' and len(points) == 4:
        return build_rectangle(*points)
    return array('d', points)


def _encloses(rectangle: Part, parts: list[Part], size: tuple[int, int]) -> bool:
    masks = [parse_mask(part if isinstance(part, dict) else [part], *size) for part in (rectangle, *parts)]
    if not parts or not all(masks):
        return False
    outer, *inner = (Instance('', mask, size).to_rle() for mask in masks if mask)
    # With `iscrowd`, the denominator is the area of the first mask.
    return bool(coco_mask.iou([coco_mask.merge(inner)], [outer], [1])[0, 0] >= _MIN_ENCLOSED_RATIO)


def _decode_bitmap(value: Any) -> np.ndarray:
    try:
        with Image.open(io.BytesIO(_decode_base64(value, 'mask'))) as bitmap:
            check_size(bitmap.height, bitmap.width, 'its `mask`')
            return np.asarray(bitmap if bitmap.mode in ('1', 'L', 'P') else bitmap.convert('L')) > 0
    except (Image.DecompressionBombError, OSError, SyntaxError):
        raise InputError('its `mask` is not a readable image.') from None


def _decode_base64(value: Any, key: str) -> bytes:
    try:
        return base64.b64decode(value.rpartition('base64,')[2])
    except (AttributeError, ValueError):
        raise InputError(f'its `{key}` is not an image in base64.') from None


def _get_embedded_directory() -> Path:
    return get_cache_directory() / 'images'


def _write_embedded_image(content: bytes, json_name: str, reference: str) -> str:
    suffix = PureWindowsPath(reference).suffix
    name = Path(json_name).stem + (suffix if suffix.lower() in IMAGE_SUFFIXES else '.png')
    path = (
        _get_embedded_directory() / hashlib.sha256(os.fsencode(json_name) + content).hexdigest()[:20] / name
    )
    if not path.exists():
        write_cached_file(path, io.BytesIO(content))
    return str(path)
