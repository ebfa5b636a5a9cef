"""The distillation terms of ILOD and Faster ILOD, and mask distillation."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from mmcis.models.losses.distillation_loss import DistillationLoss
from mmcis.registry import MODELS


@MODELS.register_module()
class CentredLogitKD(DistillationLoss):
    """Squared error on the old classes' and the background's logits, minus their mean in each RoI."""

    reads = 'logits'

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        error = torch.cat([student[:, : teacher.shape[1] - 1], student[:, -1:]], 1) - teacher
        return (error - error.mean(1, keepdim=True)).square().mean()


@MODELS.register_module()
class BoxDeltaKD(DistillationLoss):
    """Squared error summed over the four deltas; the mean over old classes and RoIs."""

    reads = 'deltas'

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        return (student[:, : teacher.shape[1]] - teacher).square().sum(2).mean()


@MODELS.register_module()
class MaskKD(DistillationLoss):
    """Binary cross-entropy of the old classes' masks to the teacher's probabilities."""

    reads = 'masks'

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        return functional.binary_cross_entropy_with_logits(student[:, : teacher.shape[1]], teacher.sigmoid())


@MODELS.register_module()
class RPNKD(DistillationLoss):
    """Penalizes objectness that falls below the teacher's, and the deltas where it does by over `margin`."""

    reads = 'rpn'

    def __init__(self, *, margin: float = 0.1, loss_weight: float = 1.0) -> None:
        super().__init__(loss_weight=loss_weight)
        self.margin = margin

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        logit_gap, delta_error = (teacher - student).split([1, 4], dim=-1)
        box_error = delta_error.square().sum(-1, keepdim=True) * (logit_gap > self.margin)
        return (logit_gap.relu().square() + box_error).mean()


@MODELS.register_module()
class FeatureKD(DistillationLoss):
    """How far the mean-centered feature map falls below the teacher's; the mean over levels."""

    reads = 'features'

    def distance(self, student: Sequence[Tensor], teacher: Sequence[Tensor]) -> Tensor:
        errors = [target.float() - level.float() for level, target in zip(student, teacher, strict=True)]
        return torch.stack([(error - error.mean()).relu().mean() for error in errors]).mean()
