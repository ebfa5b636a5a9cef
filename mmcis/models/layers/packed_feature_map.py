"""Packs the levels of a feature pyramid into one map, so that a head's convolutions run once for all."""

from collections.abc import Sequence
from functools import lru_cache

import torch
from torch import Tensor

FeatmapSizes = tuple[tuple[int, int], ...]


class PackedFeatureMap:
    """The first level on the left and the others stacked to its right, separated by lines of zeros.

    The zeros act as a 3 x 3 convolution's padding. Multiply each hidden layer by `valid_mask` to keep them.

    Args:
        feats: (B, C, H_l, W_l) feature maps, largest first.
    """

    def __init__(self, feats: Sequence[Tensor]) -> None:
        self.featmap_sizes: FeatmapSizes = tuple((level.shape[2], level.shape[3]) for level in feats)
        pixels = torch.cat([_flatten_pixels(level) for level in feats], dim=1)
        self.pixel_inds, self.valid_mask = _compute_layout(self.featmap_sizes, pixels.device, pixels.dtype)
        batch_size, _, num_channels = pixels.shape
        packed = pixels.new_zeros(batch_size, self.valid_mask.numel(), num_channels)
        packed.index_copy_(1, self.pixel_inds, pixels)
        self.features = packed.unflatten(1, self.valid_mask.shape).permute(0, 3, 1, 2)

    def unpack(self, outputs: Tensor) -> Tensor:
        """Return (B, C, packed height, packed width) `outputs` as (B, pixels, C), by level and by row."""
        return _flatten_pixels(outputs).index_select(1, self.pixel_inds)


def _flatten_pixels(features: Tensor) -> Tensor:
    return features.permute(0, 2, 3, 1).flatten(1, 2)


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may reuse what inference cached.
def _compute_layout(sizes: FeatmapSizes, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    (first_height, first_width), *other_sizes = sizes
    height = max(first_height, sum(h + 1 for h, _ in other_sizes) - 1)
    width = first_width + max((w + 1 for _, w in other_sizes), default=0)
    grid = torch.arange(height * width).view(height, width)
    regions, top = [grid[:first_height, :first_width]], 0
    for h, w in other_sizes:
        regions.append(grid[top : top + h, width - w :])
        top += h + 1
    pixel_inds = torch.cat([region.flatten() for region in regions])
    return pixel_inds.to(device), torch.isin(grid, pixel_inds).to(device, dtype)
