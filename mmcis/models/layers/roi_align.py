"""RoIAlign as one weighted gather over all levels of a feature pyramid.

A pooled bin is a fixed weighted sum of feature-map pixels, which is what `embedding_bag` computes, in
parallel and on channels-last memory. Compiled RoIAlign uses one CPU thread, and one call for each level.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

import torch
from mmdet.models import SingleRoIExtractor
from torch import Tensor
from torch.nn import functional

from mmcis.models.layers.tensor_ops import cat_tensors, get_constant


def flatten_feats(feats: Sequence[Tensor]) -> Tensor:
    """Return (images, channels, h, w) maps as (pixels, channels), ordered by level and then by image."""
    return cat_tensors([level.permute(0, 2, 3, 1).flatten(0, 2) for level in feats]).float()


class RoIAlignWeights(NamedTuple):
    """The rows of the flattened features that each bin of each RoI sums, and their weights."""

    indices: Tensor
    weights: Tensor
    offsets: Tensor | None
    output_size: int

    def pool(self, flat_feats: Tensor) -> Tensor:
        """Return (RoIs, channels, output_size, output_size) features, channels last."""
        return self.unflatten_bins(self.sum_bins(flat_feats))

    def sum_bins(self, flat_feats: Tensor) -> Tensor:
        """Return (RoIs * output_size * output_size, channels) features."""
        return functional.embedding_bag(
            self.indices, flat_feats, self.offsets, mode='sum', per_sample_weights=self.weights
        )

    def unflatten_bins(self, bins: Tensor) -> Tensor:
        return bins.view(-1, self.output_size, self.output_size, bins.shape[1]).permute(0, 3, 1, 2)


@torch.no_grad()
def compute_roi_align_weights(
    extractor: SingleRoIExtractor, feats: Sequence[Tensor], rois: Tensor, bin_stride: int = 1
) -> RoIAlignWeights:
    """Return the weights with which `extractor` pools every `bin_stride`-th bin of (RoIs, 5) `rois`."""
    layer, device = extractor.roi_layers[0], rois.device
    level_offsets = accumulate((len(level) * level[0, 0].numel() for level in feats), initial=0)
    level_layouts = tuple(
        (*level.shape[-2:], stride, offset)
        for level, stride, offset in zip(feats, extractor.featmap_strides, level_offsets, strict=False)
    )
    roi_layouts = get_constant(level_layouts, device)[extractor.map_roi_levels(rois, len(feats))]
    height, width, stride, offset = roi_layouts.unbind(1)

    # From here on the dimensions are RoI, axis (y, x), bin and sample.
    corners = rois[:, 1:].unflatten(1, (2, 2)).flip(2) / stride[:, None, None] - 0.5
    low, high = corners[..., None, None].unbind(1)
    bin_size = (high - low) / layer.output_size[0]
    if layer.sampling_ratio > 0:
        num_samples, max_samples = bin_size.new_full((), layer.sampling_ratio), layer.sampling_ratio
    else:
        num_samples = bin_size.ceil()
        max_samples = max(int(num_samples.max()), 1) if len(rois) else 1
    bin_inds = torch.arange(0, layer.output_size[0], bin_stride, device=device)[:, None]
    sample_inds = torch.arange(max_samples, device=device)
    coords = low + (bin_inds + (sample_inds + 0.5) / num_samples.clamp(min=1)) * bin_size
    feat_size = roi_layouts[:, :2, None, None]
    valid_mask = (sample_inds < num_samples) & (coords >= -1) & (coords <= feat_size)
    sample_weights = valid_mask / num_samples.clamp(min=1)
    coords = coords.clamp(min=0).minimum(feat_size - 1)

    # Bilinear weights are separable: sum each axis's samples onto the range of pixels that they touch.
    first_pixel = coords[..., :1].long()
    coords = (coords - first_pixel) * valid_mask
    span = 2 if max_samples == 1 or len(rois) == 0 else int(coords.max()) + 2
    pixel_offsets = torch.arange(span, device=device)
    bilinear_weights = (1 - (coords[..., None] - pixel_offsets).abs()).relu()
    weight_y, weight_x = (bilinear_weights * sample_weights[..., None]).sum(3).unbind(1)
    y, x = (first_pixel + pixel_offsets).minimum(feat_size - 1).unbind(1)
    rows = (offset + rois[:, 0].long() * height * width)[:, None, None] + y * width[:, None, None]
    indices = (rows[:, :, None, :, None] + x[:, None, :, None, :]).reshape(-1, span * span)
    weights = (weight_y[:, :, None, :, None] * weight_x[:, None, :, None, :]).reshape(-1, span * span)
    if span == 2:
        return RoIAlignWeights(indices, weights, None, len(bin_inds))
    # The widest RoI determines the span, so most weights of the others are zero.
    nonzero_mask = weights > 0
    counts, keep = nonzero_mask.sum(1), nonzero_mask.flatten().nonzero()[:, 0]
    return RoIAlignWeights(
        indices.flatten()[keep], weights.flatten()[keep], counts.cumsum(0) - counts, len(bin_inds)
    )
