"""Runs a checkpoint's test pipeline and model on one decoded image."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import Compose
from mmdet.structures import DetDataSample
from mmengine.registry import DefaultScope
from mmengine.structures import InstanceData

from mmcis.checkpoints import StepCheckpoint
from mmcis.datasets.bit_depth import get_bit_depth
from mmcis.datasets.image_io import check_size, convert_to_uint8
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.models.task_modules.candidates import LazyMasks
from mmcis.utils.errors import InputError


class ImagePredictor:
    def __init__(self, checkpoint: StepCheckpoint, device: str) -> None:
        self.model: Any = build_inference_copy(checkpoint.build(device))
        self.score_thrs = checkpoint.score_thrs
        self.bit_depth = get_bit_depth(checkpoint.test_pipeline)
        loader, *transforms = checkpoint.test_pipeline
        loader = {'type': 'LoadImageFromNDArray', 'to_float32': loader.get('to_float32', False)}
        with DefaultScope.overwrite_default_scope('mmcis'):
            try:
                self._pipeline = Compose([loader, *transforms])
            except (AssertionError, TypeError, ValueError) as error:
                raise InputError(f'Cannot build the test pipeline in {checkpoint.origin}: {error}') from error

    def convert_array(self, array: np.ndarray) -> np.ndarray:
        """Validate a caller's BGR array, and scale it to uint8 as an image file would be."""
        if array.dtype not in (np.uint8, np.uint16) or array.shape[2:] != (3,) or not array.size:
            raise InputError(f'An array must be (H, W, 3) uint8 or uint16, not {array.shape} {array.dtype}.')
        check_size(array.shape[0], array.shape[1], 'The array')
        return convert_to_uint8(array, self.bit_depth)

    @torch.no_grad()
    def predict_top(
        self, image: np.ndarray, score_thrs: Sequence[float], max_detections: int
    ) -> tuple[DetDataSample, bool]:
        """Return up to `max_detections` above their label's `score_thrs`, and whether there are more."""
        limit = max_detections + 1
        while True:
            (sample,) = self.model.predict_all(
                self._build_batch(image), score_thr=min(score_thrs), max_detections=limit
            )
            instances = sample.pred_instances
            is_kept = instances.scores > instances.scores.new_tensor(score_thrs)[instances.labels]
            indices = is_kept.nonzero()[:, 0].tolist()
            if len(indices) > max_detections or len(instances) < limit:
                break
            # Detections below their own class's threshold have used up the limit.
            limit *= 4
        if len(indices[:max_detections]) < len(instances):
            sample.pred_instances = _select_instances(instances, indices[:max_detections])
        return sample, len(indices) > max_detections

    @torch.no_grad()
    def predict_for_evaluation(self, image: np.ndarray) -> DetDataSample:
        """Return the detections that mmcis evaluates: those within the limits of the model's `test_cfg`."""
        return self.model.test_step(self._build_batch(image))[0]

    def _build_batch(self, image: np.ndarray) -> dict[str, list[Any]]:
        try:
            packed = self._pipeline({'img': image, 'img_id': 0})
        except cv2.error:
            raise InputError(
                f'An image of {image.shape[1]} x {image.shape[0]} is too thin to resize.'
            ) from None
        return {key: [value] for key, value in packed.items()}


def _select_instances(instances: InstanceData, indices: list[int]) -> InstanceData:
    masks = instances.masks
    fields = {key: value[indices] for key, value in instances.items() if key != 'masks'}
    if isinstance(masks, LazyMasks):
        masks = LazyMasks(masks.candidate_sets, [masks.indices[index] for index in indices], masks.mask_shape)
    else:
        # A slice does not copy the masks.
        masks = masks[: len(indices)] if indices == list(range(len(indices))) else masks[indices]
    return InstanceData(**fields, masks=masks)


def materialize_masks(sample: DetDataSample) -> DetDataSample:
    """Replace the sample's `LazyMasks`, if it has them, with the tensor that mmdet's functions expect."""
    if isinstance(masks := sample.pred_instances.masks, LazyMasks):
        sample.pred_instances.masks = masks.to_tensor()
    return sample
