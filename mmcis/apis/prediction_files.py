"""Writes a prediction's drawings and `predictions.json`."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePath
from typing import Any

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask

from mmcis.apis.image_inputs import InputImage, get_drawing_name
from mmcis.apis.label_files import LabelWriter, select_label_files
from mmcis.datasets.image_io import read_image
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import STATE_DIRECTORY, OutputDirectory

RESULTS_FILE, DRAWINGS_DIRECTORY = 'predictions.json', 'vis'

#: OpenCV encodes these in every build, and faster than Pillow.
_OPENCV_SUFFIXES = ('.jpg', '.jpeg', '.png', '.bmp', '.tif', '.tiff', '.webp')
_RESULTS_LINE = re.compile(
    rb'\{"image_id": \d+, "file_name": (".*"), "category_id": \d+, '
    rb'"category_name": .*"segmentation": .*\},?\n'
)


class PredictionWriter:
    """Replaces the files of an earlier prediction in `out_dir`, and no other file."""

    def __init__(self, out_dir: str | os.PathLike) -> None:
        self._label_writer: LabelWriter | None = None
        self.path = Path(out_dir).expanduser().resolve()
        self._output = OutputDirectory(self.path)
        self._untracked_names = _find_untracked_outputs(self.path)
        self._output.adopt(self._untracked_names)

    def is_output(self, input_directory: Path, path: Path) -> bool:
        """Whether `path` is an earlier output. It is an input if the user named an output directory."""
        real_path = Path(os.path.realpath(path))
        return (
            real_path.is_relative_to(self.path)
            and not any(
                input_directory.resolve().is_relative_to(self.path / name)
                for name in (DRAWINGS_DIRECTORY, 'images')
            )
            and self._output.is_owned(real_path.relative_to(self.path))
        )

    @contextmanager
    def open(
        self,
        images: Sequence[InputImage],
        input_paths: Sequence[Path],
        label_writer: LabelWriter | None = None,
    ) -> Iterator[None]:
        """Lock the directory and delete the earlier outputs. `predictions.json` appears on a normal exit."""
        self._output = output = OutputDirectory(self.path, inputs=input_paths)
        self._label_writer = label_writer
        names = [_get_drawing_path(image.name) for image in images]
        if self._untracked_names:
            # An image without detections is not named in the results.
            blank_names = [
                name
                for name, image in zip(names, images, strict=True)
                if name not in self._untracked_names
                and _predates_results(self.path, name)
                and _is_reencoded_input(self.path / name, image)
            ]
            output.adopt([*self._untracked_names, *blank_names])
        output.check_unlocked()
        # Earlier labels are deleted all together or not at all, because a corrected file needs the others.
        old_labels = select_label_files(output.list_files()) if label_writer else []
        new_labels = label_writer.list_names(images, self.path) if label_writer else []
        output.check_writable([RESULTS_FILE, *names, *dict.fromkeys([*old_labels, *new_labels])])
        try:
            with output:
                for name in sorted(output.list_files()):
                    if name == RESULTS_FILE or name.startswith(f'{DRAWINGS_DIRECTORY}/'):
                        output.remove(name)
                for name in old_labels:
                    output.remove(name)
                with output.open(RESULTS_FILE) as self._results_file:
                    self._separator = '\n'
                    self._results_file.write(b'[')
                    yield
                    if label_writer:
                        label_writer.write_index(output)
                    self._results_file.write(b'\n]\n')
        except OSError as error:
            raise InputError(f'Cannot write to --out-dir={self.path}: {error}') from error

    def write_drawing(self, image_name: str, bgr_image: np.ndarray) -> None:
        name = _get_drawing_path(image_name)
        content = _encode_image(bgr_image, name)
        with self._output.stage(name) as directory:
            (directory / name).parent.mkdir(parents=True)
            (directory / name).write_bytes(content)

    def write_labels(self, image: InputImage, size: tuple[int, int], prediction: Mapping[str, Any]) -> None:
        if self._label_writer:
            self._label_writer.write_image(self._output, image, size, prediction)

    def write_detections(
        self, prediction: Mapping[str, Any], image_id: int | str, category_ids: Mapping[str, int | str]
    ) -> None:
        """Append a COCO result for each detection of a class in `category_ids`, one per line."""
        columns = (prediction[key] for key in ('names', 'scores', 'bboxes', 'masks'))
        for name, score, (x1, y1, x2, y2), mask in zip(*columns, strict=True):
            if name in category_ids:
                entry = {
                    'image_id': image_id,
                    'file_name': prediction['file_name'],
                    'category_id': category_ids[name],
                    'category_name': name,
                    # Fewer digits would tie confident detections, whose order decides AP.
                    'score': round(score, 8),
                    'bbox': [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                    'segmentation': mask,
                }
                self._results_file.write((self._separator + json.dumps(entry)).encode())
                self._separator = ',\n'


def resize_prediction(prediction: Mapping[str, Any], size: tuple[int, int]) -> Mapping[str, Any]:
    """Return `prediction` with its boxes and masks scaled to an image of `size`, (height, width)."""
    if not prediction['masks'] or tuple(prediction['masks'][0]['size']) == size:
        return prediction
    scale = np.divide(size, prediction['masks'][0]['size'])[[1, 0, 1, 0]]
    bitmaps = (
        cv2.resize(coco_mask.decode(rle), size[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        for rle in prediction['masks']
    )
    return {
        **prediction,
        'bboxes': (prediction['bboxes'] * scale).tolist(),
        'masks': [encode_mask(bitmap.view(bool)) for bitmap in bitmaps],
    }


def _get_drawing_path(image_name: str) -> str:
    return f'{DRAWINGS_DIRECTORY}/{get_drawing_name(image_name)}'


def _encode_image(bgr_image: np.ndarray, name: str) -> bytes:
    suffix = '.' + name.rpartition('.')[2].lower()
    with suppress(KeyError, OSError, RuntimeError, ValueError, cv2.error):
        if suffix not in _OPENCV_SUFFIXES:
            Image.fromarray(bgr_image[..., ::-1]).save(
                file := io.BytesIO(), Image.registered_extensions()[suffix]
            )
            return file.getvalue()
        success, content = cv2.imencode(suffix, bgr_image)
        if success:
            return content.tobytes()
    raise InputError(f'A drawing of {bgr_image.shape[1]} x {bgr_image.shape[0]} cannot be encoded as {name}.')


def _find_untracked_outputs(out_dir: Path) -> set[str]:
    """Return the results file of an mmcis without manifests, and the unchanged drawings that it names."""
    results_path = out_dir / RESULTS_FILE
    if os.path.exists(out_dir / STATE_DIRECTORY) or not os.path.isfile(results_path):
        return set()
    names = set()
    with results_path.open('rb') as file:
        if file.readline(2) != b'[\n':
            return set()
        for line in file:
            if match := _RESULTS_LINE.fullmatch(line):
                names.add(_get_drawing_path(json.loads(match[1])))
            elif line != b']\n':
                return set()
    return {RESULTS_FILE} | {name for name in names if _predates_results(out_dir, name)}


def _predates_results(out_dir: Path, name: str) -> bool:
    """The results are written last. Unlike mtime, ctime also shows a file that was restored from a backup."""
    return (
        '..' not in PurePath(name).parts
        and (out_dir / name).is_file()
        and (out_dir / name).stat().st_ctime_ns <= (out_dir / RESULTS_FILE).stat().st_ctime_ns
    )


def _is_reencoded_input(path: Path, image: InputImage) -> bool:
    with suppress(InputError):
        if isinstance(image.source, Path):
            return path.read_bytes() == _encode_image(read_image(image.source), path.name)
    return False
