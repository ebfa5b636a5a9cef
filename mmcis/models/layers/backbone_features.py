"""What a detector's backbone computes from a batch, shared by its own heads, teachers and adapters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from torch import Tensor


class StageShape(NamedTuple):
    channels: int
    stride: int


@dataclass
class BackboneFeatures:
    """
    Attributes:
        inputs: the normalized images.
        trunk: the output of the backbone's leading part that never trains after the base step. It is
            `inputs` for a backbone that runs whole.
        compute_stages: computes `stages`, which some consumers never need.
    """

    inputs: Tensor
    trunk: Tensor
    compute_stages: Callable[[], Sequence[Tensor]]

    @cached_property
    def stages(self) -> Sequence[Tensor]:
        """The output of every stage, by rising stride."""
        return self.compute_stages()
