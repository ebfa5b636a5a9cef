"""What a YOLACT computes from a batch of B images, for A anchors and P prototypes, in float32."""

from typing import NamedTuple

from torch import Tensor


class HeadOutputs(NamedTuple):
    logits: Tensor  #: (B, A, the head's classes + 1), with the background last
    deltas: Tensor  #: (B, A, 4)
    coefficients: Tensor  #: (B, A, P), after tanh


class YOLACTOutputs(NamedTuple):
    prototypes: Tensor  #: (B, P, h, w)
    heads: list[HeadOutputs]
    featmap_sizes: tuple[tuple[int, int], ...]
