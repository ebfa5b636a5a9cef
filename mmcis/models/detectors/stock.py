"""Any mmdet instance segmentation model, frozen, under its own `predict`."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any

from mmdet.models import BaseDetector
from mmdet.structures import DetDataSample, SampleList
from mmdet.structures.mask import mask2bbox
from mmengine.config import ConfigDict
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import InstanceData
from torch import Tensor
from torch.nn import functional

from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.families.stock import count_classes
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.task_modules.candidates import Candidates, get_output_shape
from mmcis.models.task_modules.detection_limits import get_detection_limit, get_top_k, override_top_k
from mmcis.registry import MODELS
from mmcis.structures.label_map import LabelMap
from mmcis.utils.errors import InputError

#: Several of mmdet's heads hold all masks as floats at the output size: 5 GB for 100 masks of a 12 MP image.
#: For a larger output than this (just over 1920 x 1080), masks are predicted smaller and upsampled singly.
MAX_MASK_PIXELS = 1 << 21


@MODELS.register_module()
class StockDetector(BaseIncrementalDetector):
    """Has one predictor, which never trains. `RetainDetector` adds classes to it.

    Args:
        steps, label_map: see `LabelMap`.
        detector_type: the `type` of the mmdet detector.
        kwargs: its arguments. They are not nested, so that mmdet's tools and overrides find `model.backbone`.
    """

    def __init__(
        self,
        *,
        steps: Sequence[Sequence[str]],
        label_map: Sequence[Sequence[str | None]] | None = None,
        detector_type: str,
        **kwargs: Any,
    ) -> None:
        labels = LabelMap.from_cfg(steps, label_map)
        num_things, self._num_classes = count_classes(kwargs)
        if (num_outputs := list(map(len, labels.predictors))) != [num_things]:
            raise InputError(
                f'`label_map` has {num_outputs} outputs, but the model has {num_things} classes.'
            )
        detector = MODELS.build(ConfigDict(copy.deepcopy(kwargs), type=detector_type))
        if not isinstance(detector, BaseDetector):
            raise InputError(f'detector_type={detector_type!r} is not an mmdet detector.')
        super().__init__(data_preprocessor=detector.data_preprocessor)
        self.detector = revert_sync_batchnorm(detector).eval()
        # For `override_test_limits`: some heads have no threshold, and others lower their scores after it.
        self.test_cfg = {'score_thr': -math.inf, 'max_per_img': get_detection_limit(detector)}
        self._finish_init(labels, {'detector_type': detector_type, **kwargs})

    @property
    def max_detections(self) -> int:
        return int(self.test_cfg['max_per_img'])

    @property
    def _num_image_outputs(self) -> int:
        """DetectoRS's backbone returns the image before its feature maps, for its neck."""
        return int(getattr(self.detector.backbone, 'output_img', False))

    def train(self, mode: bool = True) -> StockDetector:
        self.training = mode
        return self

    def loss(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> dict[str, Tensor]:
        raise InputError('A StockDetector does not train. Add classes to it with the method `retain`.')

    def extract_feat(self, batch_inputs: Tensor) -> Sequence[Tensor]:
        return self.detector.extract_feat(batch_inputs.contiguous())

    def _forward(self, batch_inputs: Tensor, batch_data_samples: SampleList) -> tuple[Any, ...]:
        return tuple(self.detector._forward(batch_inputs.contiguous(), batch_data_samples))

    def extract_backbone_features(self, inputs: Tensor) -> BackboneFeatures:
        def compute_stages() -> Sequence[Tensor]:
            return self.detector.backbone(inputs.contiguous())[self._num_image_outputs :]

        return BackboneFeatures(inputs, inputs, compute_stages)

    def detect(
        self, features: BackboneFeatures, samples: SampleList, rescale: bool
    ) -> list[list[Candidates]]:
        requests = [_build_request(sample, rescale) for sample in samples]
        results = self._predict_instances(features, requests)
        # A query-based head computes masks for its top k at once. So k grows only while it may hide objects.
        top_k, max_top_k = get_top_k(self.detector, self._num_classes)
        max_top_k = min(max_top_k, self.max_detections)
        while top_k < max_top_k and any(2 * self._is_confident(x).sum() >= len(x) for x in results):
            top_k = min(2 * top_k, max_top_k)
            with override_top_k(self.detector, top_k):
                results = self._predict_instances(features, requests)
        return [
            [self._build_candidates(instances, request.ori_shape, get_output_shape(sample, rescale))]
            for instances, request, sample in zip(results, requests, samples, strict=True)
        ]

    def _predict_instances(self, features: BackboneFeatures, samples: SampleList) -> list[InstanceData]:
        """Run mmdet's `predict`, on a shallow copy of the detector whose backbone returns `features`."""
        inputs, detector = features.inputs.contiguous(), copy.copy(self.detector)
        vars(detector)['backbone'] = lambda _: (*[inputs] * self._num_image_outputs, *features.stages)
        # Otherwise mmdet would store these predictions in the samples of the next call.
        results = detector.predict(inputs, [sample.new() for sample in samples], rescale=True)
        if not all('masks' in sample.get('pred_instances', ()) for sample in results):
            raise InputError(f'The {type(detector).__name__} predicts no instance masks.')
        return [sample.pred_instances for sample in results]

    def _is_confident(self, instances: InstanceData) -> Tensor:
        return instances.scores > self.test_cfg['score_thr']

    def _build_candidates(
        self, instances: InstanceData, mask_shape: tuple[int, int], output_shape: tuple[int, int]
    ) -> Candidates:
        rows = self._is_confident(instances).nonzero()[:, 0]
        masks, bboxes = instances.masks, instances.bboxes.float()
        if not bboxes.any():  # SOLO predicts no boxes.
            bboxes = mask2bbox(masks.bool())
        scale = [output_shape[1] / mask_shape[1], output_shape[0] / mask_shape[0]]

        def write_masks(indices: Tensor, output_masks: Sequence[Tensor]) -> None:
            for row, output_mask in zip(rows[indices].tolist(), output_masks, strict=True):
                output_mask.copy_(_resize_mask(masks[row], mask_shape, output_shape))

        # SOLO's empty results have float labels.
        scores, labels = instances.scores[rows].float(), instances.labels[rows].long()
        candidates = Candidates(bboxes[rows] * bboxes.new_tensor(scale * 2), scores, labels, write_masks)
        return candidates.map_labels(self.label_map.get_labels(self.label_map.predictors[0]))

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> BaseIncrementalDetector:
        """Keep the default memory format: mmdet's layers call `view`, which fails on channels-last."""
        return super()._apply(lambda tensor: fn(tensor.flatten()).view(tensor.shape), recurse)


def _build_request(sample: DetDataSample, rescale: bool) -> DetDataSample:
    """Return a sample for which mmdet's `predict(rescale=True)` gives the output, within `MAX_MASK_PIXELS`.

    mmdet's heads disagree on what `rescale=False` means.
    """
    height, width = get_output_shape(sample, rescale)
    width_factor, height_factor = sample.scale_factor if rescale else (1.0, 1.0)
    ratio = min(max(math.sqrt(MAX_MASK_PIXELS / (height * width)), width_factor, height_factor), 1)
    shape = max(round(height * ratio), 1), max(round(width * ratio), 1)
    scale_factor = width_factor * (width / shape[1]), height_factor * (height / shape[0])
    return DetDataSample(metainfo={**sample.metainfo, 'ori_shape': shape, 'scale_factor': scale_factor})


def _resize_mask(mask: Tensor, mask_shape: tuple[int, int], output_shape: tuple[int, int]) -> Tensor:
    if mask.shape != mask_shape:  # RTMDet's masks can be a few pixels short.
        mask = functional.pad(mask, (0, mask_shape[1] - mask.shape[1], 0, mask_shape[0] - mask.shape[0]))
    if mask.shape == output_shape:
        return mask
    return functional.interpolate(mask[None, None].float(), output_shape, mode='bilinear')[0, 0] >= 0.5
