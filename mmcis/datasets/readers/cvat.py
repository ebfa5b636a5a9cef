"""CVAT's XML: "CVAT for images 1.1" and "CVAT for video 1.1"."""

import os
import re
import unicodedata
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, ParseError, iterparse

import numpy as np

from mmcis.datasets.image_io import IMAGE_SUFFIXES, check_size, read_header
from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.coco_fields import Entry
from mmcis.datasets.readers.collector import NO_AREA, InstanceCollector, Part
from mmcis.datasets.readers.files import check_file_size, read_excerpt
from mmcis.datasets.readers.geometry import build_ellipse, build_rectangle, place_bitmap
from mmcis.datasets.readers.image_paths import resolve_image_paths, select_image_directory
from mmcis.datasets.splits import parse_split
from mmcis.structures.annotations import Annotations, ImageRecord, Rle
from mmcis.utils.errors import InputError

_FRAME_SUFFIXES = ('.PNG', '.png', '.jpg', '.jpeg', '.JPG', '.JPEG')


@dataclass
class _Frame:
    """The attributes of an `<image>`, and those of its shapes with their element's name as `type`."""

    attributes: dict[str, str]
    shapes: list[dict[str, str]] = field(default_factory=list)
    is_tracked: bool = False


@ANNOTATION_READERS.register_module('CVATDataset')
class CvatReader(AnnotationReader):
    """A box is an ignored region, as in CVAT's COCO export. The subsets of a project are its splits."""

    def matches_path(self, path: Path) -> bool:
        return path.suffix.lower() == '.xml'

    def find_files(self, root: Path, paths: Sequence[Path]) -> list[Path]:
        return [
            path
            for path in paths
            if self.matches_path(path) and re.search(r'<annotations[\s>]', read_excerpt(path))
        ]

    def list_splits(self, path: Path, options: ReaderOptions) -> set[str]:
        splits: set[str] = set()
        for element in _iter_elements(path):
            if element.tag in ('image', 'track'):
                if 'subset' not in element.attrib and not splits:
                    break
                splits.add(_get_split(element))
        return splits

    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        declared, subsets = _parse_document(path, options.split)
        collector = InstanceCollector()
        images: list[ImageRecord] = []
        directories = []
        for subset, frames in subsets.items():
            references = [_list_references(frame) for frame in frames]
            directory = select_image_directory(references, options.list_image_directories(path, subset))
            directories.append(os.path.abspath(directory))
            for frame, file_name in zip(frames, resolve_image_paths(references, directory), strict=True):
                image = _build_image(frame, len(images) + 1, os.path.join(directory, file_name))
                _add_shapes(image, frame, collector)
                images.append(image)
        used = dict.fromkeys(instance.name for image in images for instance in image.instances)
        names = list(dict.fromkeys([*declared, *used]))
        return collector.build_annotations(
            images, names, os.path.commonpath(directories or [str(path.parent)])
        )


def _iter_elements(path: Path) -> Iterator[Element]:
    """Yield the children of the root, and free each one afterward."""
    check_file_size(path)
    depth = 0
    try:
        with path.open('rb') as file:
            for event, element in iterparse(file, ('start', 'end')):
                if depth == 0 and element.tag != 'annotations':
                    raise InputError(f"its root element is <{element.tag}>, not CVAT's <annotations>.")
                depth += 1 if event == 'start' else -1
                if depth == 1 and event == 'end':
                    yield element
                    element.clear()
    except InputError:
        raise
    except (LookupError, ParseError, ValueError) as error:
        raise InputError(f'this is not valid XML in UTF-8: {error}.') from None


def _get_split(element: Element) -> str:
    return parse_split(element.get('subset', '')) or 'train'


def _parse_document(path: Path, split: str) -> tuple[list[str], dict[str, list[_Frame]]]:
    """Return the declared labels, and the frames of each subset of `split`."""
    declared: list[str] = []
    subsets: dict[str, list[_Frame]] = {}
    task_ids: dict[str, str | None] = {}
    tracked: dict[tuple[str, str], _Frame] = {}
    for element in _iter_elements(path):
        subset = element.get('subset', '')
        if element.tag == 'meta':
            labels = element.iterfind('.//labels/label/name')
            declared = [unicodedata.normalize('NFC', label.text) for label in labels if label.text]
        elif subset and _get_split(element) != split:
            continue
        elif element.tag == 'image':
            shapes = [{**shape.attrib, 'type': shape.tag} for shape in element if shape.tag != 'tag']
            subsets.setdefault(subset, []).append(_Frame(dict(element.attrib), shapes))
        elif element.tag == 'track':
            if task_ids.setdefault(subset, element.get('task_id')) != element.get('task_id'):
                raise InputError(
                    'it has the tracks of several tasks in one subset, and does not name their images. '
                    'Export the project as "CVAT for images".'
                )
            for shape in element:
                # The export holds every interpolated frame, and `outside` ends a track.
                if 'frame' in shape.attrib and shape.get('outside', '0').strip() != '1':
                    name = f'frame_{shape.attrib["frame"].strip():0>6}'
                    frame = tracked.setdefault((subset, name), _Frame({'name': name}, is_tracked=True))
                    frame.shapes.append({**element.attrib, **shape.attrib, 'type': shape.tag})
    for (subset, _), frame in sorted(tracked.items()):
        subsets.setdefault(subset, []).append(frame)
    return declared, subsets


def _list_references(frame: _Frame) -> list[str]:
    """The name of a video's frame has no suffix."""
    name = Entry('an <image>', frame.attributes).parse_name('name')
    return (
        [name]
        if name.lower().endswith(IMAGE_SUFFIXES)
        else [name, *(name + suffix for suffix in _FRAME_SUFFIXES)]
    )


def _build_image(frame: _Frame, image_id: int, path: str) -> ImageRecord:
    if frame.is_tracked and not os.path.exists(path):
        raise InputError(
            f'its tracks need the image {path}.PNG. Export a video with "Save images", and a task of images '
            'as "CVAT for images".'
        )
    entry = Entry(f'the image {frame.attributes["name"]}', frame.attributes)
    height, width = entry.parse_side('height'), entry.parse_side('width')
    if not (height and width):
        height, width = read_header(path).upright
    check_size(height, width, entry.location)
    return ImageRecord(image_id, path, height, width)


def _add_shapes(image: ImageRecord, frame: _Frame, collector: InstanceCollector) -> None:
    groups: dict[tuple[str, str | int], tuple[list[Part], list[Any]]] = {}
    for index, shape in enumerate(frame.shapes):
        location = f'a <{shape["type"]}> of the image {frame.attributes["name"]}'
        try:
            part = _parse_shape(shape, (image.height, image.width))
        except KeyError as error:
            raise InputError(f'{location} has no attribute {error}.') from None
        except (OverflowError, ValueError) as error:
            raise InputError(f'{location} is invalid: {error}.') from None
        if part is None:
            collector.skip_annotation(image, NO_AREA)
            continue
        name = unicodedata.normalize('NFC', Entry(location, shape).parse_name('label'))
        group = shape.get('group_id', '').strip()
        masks, boxes = groups.setdefault((name, index if group in ('', '0') else group), ([], []))
        (boxes if shape['type'] == 'box' else masks).append(part)
    for (name, _), (masks, boxes) in groups.items():
        if masks:
            collector.add_parts(image, name, masks)
        else:
            for box in boxes:
                collector.add_instance(image, name, None, box_polygon=list(box))


def _parse_shape(shape: dict[str, str], size: tuple[int, int]) -> Part | None:
    """Return None for a shape without an area: points, a polyline, a skeleton or a cuboid."""
    if shape['type'] == 'polygon':
        return array('d', map(float, re.sub('[,;]', ' ', shape['points']).split()))
    if shape['type'] == 'mask':
        return _parse_mask(shape, size)
    if shape['type'] not in ('box', 'ellipse'):
        return None
    keys = ('xtl', 'ytl', 'xbr', 'ybr') if shape['type'] == 'box' else ('cx', 'cy', 'rx', 'ry')
    build_polygon = build_rectangle if shape['type'] == 'box' else build_ellipse
    return build_polygon(*[float(shape[key]) for key in keys], degrees=float(shape.get('rotation') or 0))


def _parse_mask(shape: dict[str, str], size: tuple[int, int]) -> Rle:
    """The runs alternate from background, in row-major order within the mask's box."""
    left, top, width, height = (int(float(shape[key])) for key in ('left', 'top', 'width', 'height'))
    check_size(height + 1, width + 1, 'its box')
    runs = np.array(shape['rle'].replace(',', ' ').split(), np.int64)
    is_in_range = min(height, width) >= 0 and ((runs >= 0) & (runs <= (height + 1) * (width + 1))).all()
    # Early versions of CVAT wrote a `width` and a `height` that are one pixel too small.
    if is_in_range and runs.sum() == (height + 1) * (width + 1):
        height, width = height + 1, width + 1
    if not is_in_range or runs.sum() != height * width:
        raise ValueError(f'the runs of its `rle` do not sum to {width} x {height} pixels')
    bitmap = np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)
    return place_bitmap(bitmap, left, top, size)
