"""Computes the frozen inputs of adapters, each at most once."""

import hashlib
import math
import random
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from mmdet.structures import SampleList
from torch import Tensor, nn
from torch.nn import functional

from mmcis.models.adapters.feature_cache import FeatureCache
from mmcis.models.adapters.resampling import crop_or_pad, resize_map
from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.tensor_ops import get_constant

STRIDES = (8, 16, 32)
MAX_SCALE = 4
IMAGENET_MEAN, IMAGENET_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
#: The natural logarithms of a view's largest zoom and largest stretch.
MAX_LOG_ZOOM, MAX_LOG_STRETCH = 0.4, 0.12


class ImageFeatures(NamedTuple):
    """One image's frozen features. Whatever its size, each tensor spans exactly `extent`."""

    #: The image's height and width in the detector's input, rounded up to multiples of 32.
    extent: tuple[int, int]
    #: ImageNet-normalized RGB at the adapter's scale. Its sides are multiples of 32.
    image: Tensor
    #: The backbone's maps, at their strides relative to `image`.
    maps: list[Tensor]
    tokens: Tensor | None


class FeatureRequest(NamedTuple):
    """What an adapter reads. `stages` holds pairs of a backbone stage's index and its stride."""

    stages: tuple[tuple[int, int], ...]
    scale: float
    with_tokens: bool
    encoder_scale: float | None = None


def round_size(size: tuple[int, int], zoom_y: float, zoom_x: float) -> tuple[int, int]:
    """Scale a height and a width to the nearest multiples of the largest stride."""
    stride = STRIDES[-1]
    return max(round(size[0] * zoom_y / stride), 1) * stride, max(
        round(size[1] * zoom_x / stride), 1
    ) * stride


class FeatureSource:
    """The frozen features of one batch.

    Args:
        data_preprocessor: the one that normalized `inputs`.
        cache: keeps `get_view`'s results across batches.
    """

    def __init__(
        self,
        inputs: Tensor,
        samples: SampleList,
        *,
        extract_backbone_features: Callable[[Tensor], BackboneFeatures],
        data_preprocessor: nn.Module,
        encoder: nn.Module | None,
        cache: FeatureCache | None = None,
    ) -> None:
        self.inputs, self.samples, self.encoder, self.cache = inputs, samples, encoder, cache
        self._extract_backbone_features, self._data_preprocessor = (
            extract_backbone_features,
            data_preprocessor,
        )
        self._tokens: dict[tuple[int, float | None], Tensor] = {}
        self._image_features: dict[tuple[int, FeatureRequest], ImageFeatures] = {}

    @cached_property
    def backbone_features(self) -> BackboneFeatures:
        """The whole batch's, as the base detector sees them."""
        return self._extract_backbone_features(self.inputs)

    @torch.no_grad()
    def get_image_features(self, index: int, request: FeatureRequest) -> ImageFeatures:
        """Return the features of image `index`, from the backbone pass that the base detector also uses."""
        if (index, request) not in self._image_features:
            extent = self._get_extent(index)
            image = self._to_imagenet(crop_or_pad(self.inputs[index, None], extent))
            key = index, request.encoder_scale
            if request.with_tokens and key not in self._tokens:
                assert self.encoder is not None
                self._tokens[key] = self.encoder(image, request.encoder_scale)
            stages = [stage[index, None] for stage in self.backbone_features.stages]
            image, *maps = _resize_features(image, stages, request)
            tokens = self._tokens[key] if request.with_tokens else None
            self._image_features[index, request] = ImageFeatures(extent, image, maps, tokens)
        return self._image_features[index, request]

    @torch.no_grad()
    def get_view(self, index: int, view: int, request: FeatureRequest) -> ImageFeatures:
        """Return the features of a fixed augmentation of image `index`. View 0 is the image itself.

        They are computed from that image alone, so they do not depend on the batch that first asks for them.
        """
        extent = self._get_extent(index)
        inputs = crop_or_pad(self.inputs[index, None], extent)
        # The pixels tell apart the results of the pipeline's own augmentations, such as a flip.
        digest = hashlib.sha256(inputs[..., ::4, ::4].float().cpu().numpy().tobytes()).hexdigest()
        key = (self.samples[index].get('img_id'), extent, digest, view, request)
        cache = self.cache or FeatureCache(0, 0)
        seed = f'{digest}-{view}' if view else None
        image, *maps = cache.get_or_compute(
            key, lambda: self._compute_view(inputs, seed, request), inputs.device
        )
        tokens = maps.pop() if request.with_tokens else None
        return ImageFeatures(extent, image, maps, tokens)

    def _compute_view(self, inputs: Tensor, seed: str | None, request: FeatureRequest) -> list[Tensor]:
        image = self._to_imagenet(inputs)
        if seed is not None:
            image = _augment_image(image, random.Random(seed))
            inputs = self._from_imagenet(image)
        tensors = _resize_features(image, list(self._extract_backbone_features(inputs).stages), request)
        return (
            [*tensors, self.encoder(image, request.encoder_scale)]
            if self.encoder and request.with_tokens
            else tensors
        )

    def _get_extent(self, index: int) -> tuple[int, int]:
        height, width = (
            math.ceil(side / STRIDES[-1]) * STRIDES[-1] for side in self.samples[index].img_shape[:2]
        )
        return height, width

    @cached_property
    def _normalization(self) -> tuple[list[int], Tensor, Tensor]:
        """The channel order, the gain and the offset that turn `inputs` into ImageNet-normalized RGB."""
        preprocessor = self._data_preprocessor
        order = [0, 1, 2] if getattr(preprocessor, '_channel_conversion', False) else [2, 1, 0]
        target_mean, target_std = (
            get_constant(values, self.inputs.device).view(3, 1, 1) for values in (IMAGENET_MEAN, IMAGENET_STD)
        )
        mean, std = (
            getattr(preprocessor, name, torch.full_like(target_mean, default)).expand(3, 1, 1)[order]
            for name, default in (('mean', 0), ('std', 1))
        )
        return order, std / target_std, (mean - target_mean) / target_std

    def _to_imagenet(self, inputs: Tensor) -> Tensor:
        order, gain, offset = self._normalization
        return torch.addcmul(offset, inputs[:, order], gain)

    def _from_imagenet(self, image: Tensor) -> Tensor:
        order, gain, offset = self._normalization
        return ((image - offset) / gain)[:, order]


def _resize_features(image: Tensor, stages: list[Tensor], request: FeatureRequest) -> list[Tensor]:
    """Return `image`, and then the requested maps of its `stages`, at the request's scale."""
    height, width = image.shape[-2:]
    new_height, new_width = round_size((height, width), request.scale, request.scale)
    tensors = [resize_map(image, (new_height, new_width))]
    for stage_index, stride in request.stages:
        feature_map = crop_or_pad(stages[stage_index], (height // stride, width // stride))
        tensors.append(resize_map(feature_map, (new_height // stride, new_width // stride)))
    return tensors


def _augment_image(image: Tensor, generator: random.Random) -> Tensor:
    """Zoom, stretch and recolor. Nothing is cropped, so the labels still span the same extent."""
    zoom = math.exp(generator.uniform(-MAX_LOG_ZOOM, MAX_LOG_ZOOM))
    stretch = math.exp(generator.uniform(-MAX_LOG_STRETCH, MAX_LOG_STRETCH))
    size = round_size((image.shape[-2], image.shape[-1]), zoom * stretch, zoom / stretch)
    image = functional.interpolate(image, size, mode='bilinear')
    saturation, contrast = generator.uniform(0.5, 1.4), generator.uniform(0.7, 1.3)
    gray = image.mean(1, keepdim=True)
    return (gray + (image - gray) * saturation) * contrast + generator.uniform(-0.4, 0.4)
