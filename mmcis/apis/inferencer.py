"""Predicts on images from a checkpoint alone."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from mmdet.structures import DetDataSample

from mmcis.apis.image_inputs import Source
from mmcis.apis.prediction_job import (
    DEFAULT_MAX_DETECTIONS,
    ImageResult,
    PredictionJob,
    ScoreThr,
)
from mmcis.apis.predictor import ImagePredictor, materialize_masks
from mmcis.checkpoints import read_source
from mmcis.evaluation.thresholds import DEFAULT_SCORE_THR
from mmcis.utils.device import select_device
from mmcis.utils.errors import InputError


class Inferencer:
    """The counterpart of mmdet's `DetInferencer`.

    Args:
        checkpoint: a step checkpoint, or anything else that `scenario.extend` takes.
        device: by default, the GPU if there is one.
        mmdet_config: for an mmdet checkpoint that contains no usable config.
    """

    def __init__(
        self,
        checkpoint: str | os.PathLike,
        *,
        device: str | None = None,
        mmdet_config: str | os.PathLike | None = None,
        show_progress: bool = True,
    ) -> None:
        device = select_device(device)
        source = read_source(checkpoint, mmdet_config)
        self._predictor = ImagePredictor(source, device)
        self.model, self.classes = self._predictor.model, source.scenario.classes
        self.show_progress = show_progress

    def __call__(
        self,
        inputs: Source | Sequence[Source],
        *,
        pred_score_thr: ScoreThr | None = None,
        max_detections: int | None = None,
        out_dir: str | os.PathLike | None = None,
        ann_file: str | os.PathLike | None = None,
        label_format: str | None = None,
        return_vis: bool = False,
        return_datasamples: bool = False,
    ) -> dict[str, Any]:
        """Predict on an image file, a directory, a (H, W, 3) uint8 or uint16 BGR array, or a list of those.

        Args:
            pred_score_thr: keep the scores above this, 0.3 by default. 'best' is each class's stored one.
            max_detections: per image. The default is 1000.
            ann_file: a COCO file, in whose ids `predictions.json` is written. The two limits then default to
                those with which mmcis evaluates the model.
            label_format: 'coco', 'labelme' or 'yolo': also write the images and polygons to `out_dir`.

        Returns:
            `predictions`: for each image, `file_name` and the lists `labels`, `names`, `scores`, `bboxes`
            (xyxy) and `masks` (RLE); or its `DetDataSample`. `visualization`: RGB drawings, if requested.
            `errors`: a message for each image that failed, whose entry in both lists is None. `truncated`:
            the images with more than `max_detections`. `skipped`: the other files of a directory, by reason.
        """
        job = self._create_job(
            inputs,
            pred_score_thr=pred_score_thr,
            max_detections=max_detections,
            out_dir=out_dir,
            ann_file=ann_file,
            label_format=label_format,
            draw=return_vis,
        )
        results: dict[str, Any] = {'predictions': [], 'visualization': [], 'errors': {}, 'truncated': []}
        for result in job:
            with_sample = return_datasamples and result.sample is not None
            results['predictions'].append(
                materialize_masks(result.sample) if with_sample else result.prediction
            )
            if return_vis:
                results['visualization'].append(result.drawing)
            if result.error:
                results['errors'][result.name] = result.error
            if result.is_truncated:
                results['truncated'].append(result.name)
        return {**results, 'skipped': dict(job.skipped)}

    def stream(self, inputs: Source | Sequence[Source], **options: Any) -> Iterator[ImageResult]:
        """Yield one image's result at a time, and keep none. `predictions.json` appears after the last.

        Args:
            options: those of `__call__`, with `draw` in place of the two `return_` options.
        """
        return iter(self._create_job(inputs, **options))

    def predict(
        self,
        image: np.ndarray,
        score_thr: ScoreThr = DEFAULT_SCORE_THR,
        max_detections: int = DEFAULT_MAX_DETECTIONS,
    ) -> DetDataSample:
        """Return the detections above `score_thr` in one BGR array. Raises an InputError if it is invalid."""
        (result,) = PredictionJob(
            self._predictor, self.classes, image, pred_score_thr=score_thr, max_detections=max_detections
        )
        if result.error:
            raise InputError(result.error)
        return materialize_masks(result.sample)

    def _create_job(self, inputs: Source | Sequence[Source], **options: Any) -> PredictionJob:
        return PredictionJob(
            self._predictor, self.classes, inputs, show_progress=self.show_progress, **options
        )
