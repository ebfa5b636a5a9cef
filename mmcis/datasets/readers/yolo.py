"""YOLO segmentation: a text file per image, with a class id and a normalized polygon in each row."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from mmcis.datasets.image_io import read_header
from mmcis.datasets.readers.base import ANNOTATION_READERS, AnnotationReader, ReaderOptions
from mmcis.datasets.readers.collector import InstanceCollector
from mmcis.datasets.readers.files import read_excerpt, read_text
from mmcis.datasets.readers.geometry import build_rectangle
from mmcis.datasets.readers.image_paths import infer_image_directory
from mmcis.datasets.readers.yolo_config import CLASS_LIST_NAMES, YAML_SUFFIXES, read_yolo_config
from mmcis.datasets.readers.yolo_layout import YoloLayout
from mmcis.structures.annotations import Annotations, ImageRecord
from mmcis.utils.errors import InputError

MAX_LABEL_BYTES = 64 * 2**20
#: Tools let a polygon extend beyond the image. A greater value is in pixels or percent.
MAX_COORDINATE = 2

REPEATED_ROW = 'rows that repeat another row of their label file'
NO_IMAGE = 'label files without an image'


@ANNOTATION_READERS.register_module('YOLODataset')
class YoloReader(AnnotationReader):
    """Coordinates are relative to the upright image, as in Ultralytics."""

    def matches_path(self, path: Path) -> bool:
        return path.suffix.lower() in YAML_SUFFIXES or path.name in CLASS_LIST_NAMES

    def find_files(self, root: Path, paths: Sequence[Path]) -> list[Path]:
        configs = [
            path
            for path in paths
            if path.name == 'data.yaml'
            or (path.suffix.lower() in YAML_SUFFIXES and re.search(r'\bnames\W?\s*:', read_excerpt(path)))
        ]
        if configs:
            return [path for path in configs if path.name == 'data.yaml'] or configs
        class_lists = {path.parent: path for path in paths if path.name in CLASS_LIST_NAMES}
        has_rows = class_lists and any(
            path.suffix == '.txt' and re.match(r'\s*[\d.e+]+\s+[\d.e-]+\s+[\d.e-]+', read_excerpt(path))
            for path in paths
        )
        return [path for path in class_lists.values() if has_rows and path.parent.parent not in class_lists]

    def list_splits(self, path: Path, options: ReaderOptions) -> set[str]:
        return YoloLayout(path, read_yolo_config(path), options).list_splits()

    def read_file(self, path: Path, options: ReaderOptions) -> Annotations:
        config = read_yolo_config(path)
        layout = YoloLayout(path, config, options)
        samples = layout.list_samples(options.split)
        collector = InstanceCollector()
        images: list[ImageRecord] = []
        for image_path, label_path in samples:
            if image_path is None:
                collector.skipped[NO_IMAGE] += 1
                continue
            images.append(ImageRecord(len(images) + 1, image_path, *read_header(image_path).upright))
            if label_path is not None:
                try:
                    _add_rows(images[-1], read_text(label_path, MAX_LABEL_BYTES), config.names, collector)
                except InputError as error:
                    raise InputError(f'{label_path}: {error}') from None
        if images and not any(image_path and label_path for image_path, label_path in samples):
            raise InputError(
                f'no image has a label file. That of {images[0].path} would have the suffix .txt, and be '
                'beside it or under `labels` in place of `images`.'
            )
        directory = infer_image_directory([image.path for image in images], str(layout.root))
        class_ids: dict[str, int | str] = {name: key for key, name in sorted(config.names.items())}
        return replace(
            collector.build_annotations(images, list(class_ids), directory), category_ids=class_ids
        )


def _add_rows(image: ImageRecord, text: str, names: dict[int, str], collector: InstanceCollector) -> None:
    seen_rows = set()
    for line_number, line in enumerate(text.splitlines(), 1):
        # Ctrl-Z ends some Windows files, and concatenated files have a byte-order mark inside.
        if not (fields := line.partition('#')[0].strip('\ufeff\x1a').split()):
            continue
        try:
            row = array('d', map(float, fields))
        except ValueError as error:
            raise InputError(
                f'line {line_number} must be numbers separated by spaces: {error!s:.80}.'
            ) from None
        if row.tobytes() in seen_rows:
            collector.skipped[REPEATED_ROW] += 1
            continue
        seen_rows.add(row.tobytes())
        try:
            _add_row(image, row, names, collector)
        except InputError as error:
            raise InputError(f'line {line_number}: {error}.') from None


def _add_row(image: ImageRecord, row: array, names: dict[int, str], collector: InstanceCollector) -> None:
    name = names.get(int(row[0]), '') if row[0].is_integer() else ''
    if not name.strip():
        raise InputError(
            f'the class id {row[0]:g} has no name: `nc` is {len(names)}, '
            f'and `names` has the ids {min(names)} to {max(names)}'
        )
    # A sixth number is the confidence or track id of a box.
    values = np.frombuffer(row)[1:5] if len(row) == 6 else np.frombuffer(row)[1:]
    if len(values) % 2 and len(values) > 6:
        raise InputError(
            f'it has an odd number of coordinates, {len(values)}. Remove a trailing confidence or track '
            'id, or add the missing coordinate'
        )
    if (np.abs(values) > MAX_COORDINATE).any():
        raise InputError(
            f'it has the coordinate {np.nanmax(np.abs(values)):g}. '
            'Coordinates must be normalized to between 0 and 1'
        )
    # Rounding removes the error of the normalization, which would move some edges by a pixel.
    pixels = (values[: len(values) // 2 * 2].reshape(-1, 2) * (image.width, image.height)).round(2).ravel()
    if len(values) == 4:
        x, y, width, height = pixels.tolist()
        box = build_rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        collector.add_instance(image, name, None, box_polygon=list(box))
    else:
        collector.add_instance(image, name, [array('d', pixels.tobytes())])
