"""The anchors of all levels of a feature pyramid, cached by its size."""

from functools import lru_cache
from typing import NamedTuple

import torch
from mmdet.models.task_modules import AnchorGenerator
from torch import Tensor


class Anchors(NamedTuple):
    bboxes: Tensor  #: (anchors, 4)
    origins: Tensor  #: (anchors, 2): the top left corner of each anchor's feature-map cell, in input pixels
    levels: Tensor  #: (anchors,)
    num_per_level: list[int]


@lru_cache(maxsize=32)
@torch.inference_mode(False)  # Training may reuse what inference cached.
def get_anchors(
    generator: AnchorGenerator, featmap_sizes: tuple[tuple[int, int], ...], device: torch.device
) -> Anchors:
    grids = generator.grid_priors(featmap_sizes, device=device)
    origins = [
        (grid.view(-1, len(base_anchors), 4) - base_anchors.to(device)).flatten(0, 1)[:, :2].round()
        for grid, base_anchors in zip(grids, generator.base_anchors, strict=True)
    ]
    levels = [torch.full((len(grid),), level, device=device) for level, grid in enumerate(grids)]
    return Anchors(torch.cat(grids), torch.cat(origins), torch.cat(levels), [len(grid) for grid in grids])
