"""Writes predictions as a dataset of polygons, for correction in a labeling tool."""

import os
import posixpath
import shutil
from array import array
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import cv2

from mmcis.apis.image_inputs import InputImage, has_image_suffix
from mmcis.datasets.readers.files import get_stem_key, is_hidden
from mmcis.datasets.writers.coco import format_coco
from mmcis.datasets.writers.labelme import format_labelme
from mmcis.datasets.writers.polygons import trace_polygons
from mmcis.datasets.writers.yolo import format_yolo_config, format_yolo_rows
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import OutputDirectory


class LabelFormat(NamedTuple):
    """The files of one format. A `label_file` is written for each image, and an `index_file` for all."""

    image_directory: str
    #: The file's name, with `{}` for the image's stem, and a function of the image and the classes.
    label_file: tuple[str, Callable[[ImageRecord, Sequence[str]], str]] | None = None
    index_file: tuple[str, Callable[[Annotations], str]] | None = None


LABEL_FORMATS = {
    'coco': LabelFormat('images', index_file=('annotations.json', partial(format_coco, keep_unused=True))),
    'labelme': LabelFormat('images', ('images/{}.json', lambda image, _: format_labelme(image))),
    'yolo': LabelFormat(
        'images/train',
        ('labels/train/{}.txt', format_yolo_rows),
        ('data.yaml', lambda annotations: format_yolo_config(annotations.categories, 'images/train')),
    ),
}


class LabelWriter:
    """Copies each image into the output directory, and writes its polygons."""

    def __init__(self, label_format: str, images: Sequence[InputImage], classes: Sequence[str]) -> None:
        if label_format not in LABEL_FORMATS:
            raise InputError(f'label_format must be one of {", ".join(LABEL_FORMATS)}, not {label_format!r}.')
        self.format, self.classes = LABEL_FORMATS[label_format], tuple(classes)
        self._file_names = dict(
            zip((image.name for image in images), _assign_file_names(images), strict=True)
        )
        #: The images that have no label file of their own.
        self._records: list[ImageRecord] = []

    def list_names(self, images: Sequence[InputImage], output_path: Path) -> list[str]:
        """List the files that will be written for `images`."""
        names = [self.format.index_file[0]] if self.format.index_file else []
        for image in images:
            names += filter(None, [self._get_copy_name(image, output_path), self._get_label_name(image)])
        return names

    def write_image(
        self, output: OutputDirectory, image: InputImage, size: tuple[int, int], prediction: Mapping[str, Any]
    ) -> None:
        record = ImageRecord(len(self._records) + 1, '', *size, file_name=self._file_names[image.name])
        for name, rle in zip(prediction['names'], prediction['masks'], strict=True):
            if polygons := [array('d', points.tobytes()) for points in trace_polygons(rle)]:
                record.instances.append(Instance(name, polygons, size))
        if copy_name := self._get_copy_name(image, output.path):
            with output.stage(copy_name) as directory:
                (directory / copy_name).parent.mkdir(parents=True)
                if isinstance(image.source, Path):
                    shutil.copyfile(image.source, directory / copy_name)
                else:
                    cv2.imencode('.png', image.source)[1].tofile(directory / copy_name)
        if self.format.label_file:
            output.write_text(self._get_label_name(image), self.format.label_file[1](record, self.classes))
        else:
            self._records.append(record)

    def write_index(self, output: OutputDirectory) -> None:
        if self.format.index_file:
            name, format_index = self.format.index_file
            output.write_text(name, format_index(Annotations(self._records, self.classes)))

    def _get_label_name(self, image: InputImage) -> str:
        stem = posixpath.splitext(self._file_names[image.name])[0]
        return self.format.label_file[0].format(stem) if self.format.label_file else ''

    def _get_copy_name(self, image: InputImage, output_path: Path) -> str:
        """Return '' if the image already is where its copy would be."""
        name = f'{self.format.image_directory}/{self._file_names[image.name]}'
        is_in_place = (
            isinstance(image.source, Path) and image.source.resolve() == (output_path / name).resolve()
        )
        return '' if is_in_place else name


def select_label_files(names: Iterable[str]) -> list[str]:
    """Return those of `names` that belong to a dataset in any of `LABEL_FORMATS`."""
    index_names = {entry.index_file[0] for entry in LABEL_FORMATS.values() if entry.index_file}
    return [name for name in names if name in index_names or name.startswith(('images/', 'labels/'))]


def _assign_file_names(images: Sequence[InputImage]) -> list[str]:
    """Keep each image's name, unless tools would skip the file or pair it with the wrong label file."""
    file_names, used_keys = [], set()
    for image in images:
        *directories, name = PurePosixPath(image.name).parts
        # YOLO finds a label file by replacing the last `images` in the path with `labels`.
        directories = [f'{part}_' if part.lower() in ('images', 'labels') else part for part in directories]
        if not isinstance(image.source, Path):
            name = f'{os.path.splitext(name)[0]}.png'
        elif not has_image_suffix(name):
            name = f'{name}.jpg'
        path = '/'.join(f'_{part}' if is_hidden(part) else part for part in (*directories, name))
        # A backslash is a separator in annotation files, and a surrogate stands for a byte that is not UTF-8.
        stem, suffix = posixpath.splitext(path.replace('\\', '_').encode(errors='replace').decode())
        file_name, number = stem + suffix, 1
        while get_stem_key(file_name).casefold() in used_keys:
            number += 1
            file_name = f'{stem}_{number}{suffix}'
        used_keys.add(get_stem_key(file_name).casefold())
        file_names.append(file_name)
    return file_names
