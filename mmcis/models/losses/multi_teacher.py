"""The L2 losses between a YOLACT student and one of its teachers (Gu et al., AAAI 2021, eq. 3 and 4).

`loss_weight` is the paper's lambda.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mmcis.models.losses.distillation_loss import DistillationLoss
from mmcis.registry import MODELS


@MODELS.register_module()
class InstanceL2(DistillationLoss):
    """Mean squared error of the prototypes, plus that of the mask coefficients."""

    reads = 'mask_factors'

    def distance(self, student: tuple[Tensor, list[Tensor]], teacher: tuple[Tensor, list[Tensor]]) -> Tensor:
        coefficient_error = _compute_mean_error(student[1], teacher[1])
        return functional.mse_loss(student[0], teacher[0]) + coefficient_error


@MODELS.register_module()
class ClassL2(DistillationLoss):
    """Mean squared error of the class logits. The paper excludes the background's."""

    reads = 'head_logits'

    def __init__(self, *, loss_weight: float = 1.0, background: bool = False) -> None:
        super().__init__(loss_weight=loss_weight)
        self.channels = slice(None if background else -1)

    def distance(self, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        return _compute_mean_error(
            [logits[..., self.channels] for logits in student],
            [logits[..., self.channels] for logits in teacher],
        )


@MODELS.register_module()
class BoxL2(DistillationLoss):
    """Mean squared error of the box deltas."""

    reads = 'head_deltas'

    def distance(self, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        return _compute_mean_error(student, teacher)


def _compute_mean_error(student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
    """Return the mean over heads of each head's mean squared error."""
    errors = [functional.mse_loss(*pair) for pair in zip(student, teacher, strict=True)]
    return torch.stack(errors).mean() if len(errors) > 1 else errors[0]
