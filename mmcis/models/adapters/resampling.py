"""Resizing and RoI cropping of feature maps. Crops are two matrix products, which any backend has."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional


def resize_map(feature_map: Tensor, size: Sequence[int]) -> Tensor:
    """Resize bilinearly, or by area where bilinear sampling would skip cells."""
    if tuple(feature_map.shape[-2:]) == tuple(size):
        return feature_map
    mode = 'area' if 2 * size[0] <= feature_map.shape[-2] else 'bilinear'
    return functional.interpolate(feature_map, tuple(size), mode=mode)


def crop_or_pad(feature_map: Tensor, size: Sequence[int]) -> Tensor:
    """Keep the top left `size` cells, with zeros for those that `feature_map` lacks."""
    height, width = feature_map.shape[-2:]
    if (height, width) == tuple(size):
        return feature_map
    return functional.pad(feature_map, (0, size[1] - width, 0, size[0] - height))


def get_crop_weights(rois: Tensor, map_size: Sequence[int], output_size: int) -> tuple[Tensor, Tensor]:
    """Return the (RoIs, `output_size`, cells) row and column weights of an antialiased bilinear crop.

    Args:
        rois: (RoIs, 4) xyxy, as fractions of the map's width and height. The border is replicated.
    """

    def get_axis_weights(low: Tensor, high: Tensor, num_cells: int) -> Tensor:
        step = ((high - low) * num_cells / output_size)[:, None, None]
        bins = torch.arange(output_size, device=rois.device)[:, None] + 0.5
        centers = (low[:, None, None] * num_cells + bins * step).clamp(0.5, num_cells - 0.5)
        distances = (centers - 0.5 - torch.arange(num_cells, device=rois.device)).abs()
        weights = (1 - distances / step.clamp(min=1)).relu()
        return weights / weights.sum(-1, keepdim=True)

    left, top, right, bottom = rois.unbind(1)
    return get_axis_weights(top, bottom, map_size[0]), get_axis_weights(left, right, map_size[1])


def crop_shared_map(feature_map: Tensor, rois: Tensor, output_size: int) -> Tensor:
    """Crop a (1, channels, h, w) map to (RoIs, channels, `output_size`, `output_size`)."""
    _, channels, height, width = feature_map.shape
    rows, columns = get_crop_weights(rois, (height, width), output_size)
    strips = rows.flatten(0, 1) @ feature_map[0].permute(1, 2, 0).flatten(1)
    return (columns[:, None] @ strips.view(-1, output_size, width, channels)).permute(0, 3, 1, 2)


def crop_own_maps(maps: Tensor, rois: Tensor, output_size: int) -> Tensor:
    """Crop each of (RoIs, h, w) `maps` by its own RoI, to (RoIs, 1, `output_size`, `output_size`)."""
    rows, columns = get_crop_weights(rois, maps.shape[-2:], output_size)
    return (rows @ maps @ columns.mT)[:, None]
