"""One prediction over many images: its options, its checks, and its loop."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Literal, NamedTuple

import cv2
import numpy as np
from mmdet.structures import DetDataSample
from rich.console import Console
from rich.progress import track

from mmcis.apis.coco_index import CocoImage, CocoIndex
from mmcis.apis.image_inputs import ImageInputs, InputImage, Source
from mmcis.apis.label_files import LabelWriter
from mmcis.apis.prediction_files import RESULTS_FILE, PredictionWriter, resize_prediction
from mmcis.apis.predictor import ImagePredictor
from mmcis.datasets.image_io import read_header, read_image
from mmcis.evaluation.thresholds import DEFAULT_SCORE_THR, resolve_score_thrs
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError, format_list
from mmcis.visualization.drawing import draw_instances

DEFAULT_MAX_DETECTIONS = 1000
#: AP needs low scores too. This applies with `ann_file` when only `max_detections` is given.
EVALUATION_SCORE_THR = 0.01

#: 'best' is each class's threshold in the checkpoint.
ScoreThr = float | Literal['best']

logger = logging.getLogger(__name__)


class ImageResult(NamedTuple):
    """The result for one image: either `error`, or the other fields."""

    name: str
    error: str | None = None
    sample: DetDataSample | None = None  #: its masks may be computed on access
    prediction: dict[str, Any] | None = None
    drawing: np.ndarray | None = None  #: (H, W, 3) RGB
    is_truncated: bool = False  #: whether more than `max_detections` passed the threshold


class PredictionJob:
    """Lists and checks the inputs on construction, and predicts on iteration. See `Inferencer.__call__`."""

    def __init__(
        self,
        predictor: ImagePredictor,
        classes: Sequence[str],
        inputs: Source | Sequence[Source],
        *,
        pred_score_thr: ScoreThr | None = None,
        max_detections: int | None = None,
        out_dir: str | os.PathLike | None = None,
        ann_file: str | os.PathLike | None = None,
        label_format: str | None = None,
        draw: bool = False,
        show_progress: bool = False,
    ) -> None:
        self.predictor, self.classes, self.draw, self.show_progress = predictor, classes, draw, show_progress
        self.uses_test_cfg = bool(ann_file) and pred_score_thr is None and max_detections is None
        default_score_thr = EVALUATION_SCORE_THR if ann_file else DEFAULT_SCORE_THR
        self.score_thrs = self._resolve_score_thrs(
            default_score_thr if pred_score_thr is None else pred_score_thr
        )
        self.drawing_score_thr = DEFAULT_SCORE_THR if pred_score_thr is None else 0
        self.max_detections = DEFAULT_MAX_DETECTIONS if max_detections is None else max_detections
        _check_max_detections(self.max_detections)
        if label_format and (ann_file or not out_dir):
            raise InputError('--format needs --out-dir, and cannot be combined with --ann-file.')
        self.writer = PredictionWriter(out_dir) if out_dir else None
        listing = ImageInputs(inputs, self.writer.is_output if self.writer else lambda *_: False)
        self.images, self.skipped = listing.images, listing.skipped
        self._label_writer = LabelWriter(label_format, self.images, classes) if label_format else None
        self._input_paths = [image.source for image in self.images if isinstance(image.source, Path)]
        self._category_ids: dict[str, int | str] = {name: label + 1 for label, name in enumerate(classes)}
        self._entries = {
            image.name: CocoImage(image_id, image.name, None) for image_id, image in enumerate(self.images, 1)
        }
        self._stretches_upright_images = False
        if ann_file:
            self._apply_index(CocoIndex(ann_file))
        if self.uses_test_cfg:
            logger.warning(
                "Detections are limited as in evaluation, by the model's test_cfg. To override that, pass "
                '--score-thr or --max-detections.'
            )
        for reason, paths in self.skipped.items():
            logger.warning(f'Skipped: {len(paths)} x {reason}, such as {paths[0]}')

    def _resolve_score_thrs(self, score_thr: ScoreThr) -> list[float]:
        if score_thr != 'best':
            if isinstance(score_thr, str) or not 0 <= score_thr <= 1:
                raise InputError(
                    f"The score threshold must be between 0 and 1, or 'best', not {score_thr!r}."
                )
            return [score_thr] * len(self.classes)
        score_thrs, names = resolve_score_thrs(self.classes, self.predictor.score_thrs)
        if names:
            logger.warning(
                f'{len(names)} classes have no stored threshold and use {DEFAULT_SCORE_THR}:'
                f'{format_list(names)}'
            )
        return score_thrs

    def _apply_index(self, index: CocoIndex) -> None:
        self._input_paths.append(index.path)
        self._stretches_upright_images = index.stretches_upright_images
        self._category_ids, self._entries = index.match_classes(self.classes), index.match_images(self.images)
        for image in self.images:
            if image.name not in self._entries and isinstance(image.source, Path):
                self.skipped[f'image that {index.path} does not list'].append(image.source)
        self.images = [image for image in self.images if image.name in self._entries]
        if names := [name for name in self.classes if name not in self._category_ids]:
            logger.warning(
                f'{RESULTS_FILE} omits {len(names)} classes that {index.path} lacks:{format_list(names)}'
            )
        matched_entries = set(self._entries.values())
        if references := [entry.reference for entry in index.images if entry not in matched_entries]:
            logger.warning(
                f'{len(references)} of the {len(index.images)} images of {index.path} are not among the '
                f'inputs, so an evaluation counts their objects as missed:{format_list(references, limit=3)}'
            )

    def __iter__(self) -> Iterator[ImageResult]:
        truncated_names = []
        with (
            self.writer.open(self.images, self._input_paths, self._label_writer)
            if self.writer
            else nullcontext()
        ):
            console = Console(stderr=True)
            for image in track(self.images, 'Predicting', console=console, disable=not self.show_progress):
                try:
                    result = self._process_image(image, self._entries[image.name])
                except InputError as error:
                    result = ImageResult(image.name, str(error))
                if result.is_truncated:
                    truncated_names.append(image.name)
                yield result
                # Frees the masks before the next image's are allocated.
                del result
        if truncated_names:
            logger.warning(
                f'The limit of {self.max_detections} detections per image was reached on '
                f'{len(truncated_names)} of {len(self.images)} images, whose lowest scores were dropped. '
                f'Raise --max-detections or --score-thr.{format_list(truncated_names)}'
            )

    def _process_image(self, image: InputImage, entry: CocoImage) -> ImageResult:
        pixels = self._load_pixels(image.source, entry.size)
        if self.uses_test_cfg:
            sample, is_truncated = self.predictor.predict_for_evaluation(pixels), False
        else:
            sample, is_truncated = self.predictor.predict_top(pixels, self.score_thrs, self.max_detections)
        if isinstance(image.source, Path):
            sample.set_metainfo({'img_path': str(image.source)})
        instances = sample.pred_instances
        labels = instances.labels.tolist()
        prediction = {
            'file_name': image.name,
            'labels': labels,
            'names': [self.classes[label] for label in labels],
            'scores': instances.scores.tolist(),
            'bboxes': instances.bboxes.tolist(),
            'masks': [encode_mask(instances.masks[index].cpu().numpy()) for index in range(len(labels))],
        }
        rgb_drawing = None
        if self.draw or self.writer:
            drawing = draw_instances(
                pixels, instances, self.classes, score_thr=self.drawing_score_thr, bgr=True
            )
            rgb_drawing = cv2.cvtColor(drawing, cv2.COLOR_BGR2RGB) if self.draw else None
        if self.writer:
            self.writer.write_drawing(image.name, drawing)
            self.writer.write_labels(image, (pixels.shape[0], pixels.shape[1]), prediction)
            resized = resize_prediction(prediction, entry.size) if entry.size else prediction
            self.writer.write_detections(resized, entry.id, self._category_ids)
        return ImageResult(image.name, None, sample, prediction, rgb_drawing, is_truncated)

    def _load_pixels(self, source: Path | np.ndarray, size: tuple[int, int] | None) -> np.ndarray:
        """Return the image in the orientation in which an annotation file that gives its `size` labels it."""
        if isinstance(source, np.ndarray):
            return self.predictor.convert_array(source)
        if self._stretches_upright_images and read_header(source).stored == size:
            size = None
        return read_image(source, size, bit_depth=self.predictor.bit_depth)


def _check_max_detections(max_detections: int) -> None:
    if not isinstance(max_detections, int | np.integer) or max_detections < 1:
        raise InputError(f'max_detections must be a positive integer, not {max_detections!r}.')
