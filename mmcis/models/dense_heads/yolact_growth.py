"""Adds classes to a YOLACT convolution whose last output channel must stay last."""

import math

import torch
from torch import Tensor, nn

#: New classes start about 100 times less likely than the background, so they displace no detection.
NEW_CLASS_BIAS = -math.log(100)


def _replace_parameters(conv: nn.Conv2d, weight: Tensor, bias: Tensor) -> None:
    conv.weight, conv.bias = nn.Parameter(weight.detach()), nn.Parameter(bias.detach())
    conv.out_channels = len(bias)


def grow_classifier(conv: nn.Conv2d, *, num_anchors: int, num_kept: int, num_added: int) -> None:
    """Give each anchor its first `num_kept` classes, `num_added` new ones, and its background."""
    assert conv.bias is not None

    def insert_rows(rows: Tensor, shift: float) -> Tensor:
        rows = rows.unflatten(0, (num_anchors, -1))
        background = rows[:, -1:]
        return torch.cat([rows[:, :num_kept], *[background + shift] * num_added, background], 1).flatten(0, 1)

    bias_shift = NEW_CLASS_BIAS - math.log(num_added)
    _replace_parameters(conv, insert_rows(conv.weight, 0), insert_rows(conv.bias, bias_shift))


def grow_semantic_conv(conv: nn.Conv2d, num_added: int, source: nn.Conv2d | None = None) -> None:
    """Add untrained channels for `num_added` classes, or the channels of the last classes of `source`.

    mmdet keeps class c in channel c - 1, and so class 0 in the last channel. That order is kept, so that
    weights pass between mmdet and mmcis unchanged.
    """

    def append_rows(name: str, fill_value: float) -> Tensor:
        rows = getattr(conv, name).roll(1, 0)
        if source is None:
            new_rows = rows.new_full((num_added, *rows.shape[1:]), fill_value)
        else:
            new_rows = getattr(source, name).roll(1, 0)[-num_added:].to(rows)
        return torch.cat([rows, new_rows]).roll(-1, 0)

    _replace_parameters(conv, append_rows('weight', 0), append_rows('bias', NEW_CLASS_BIAS))
