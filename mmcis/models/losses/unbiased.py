"""MMA's two losses for background shift: old objects are unlabeled now, and new ones were before."""

import torch
from torch import Tensor, nn

from mmcis.models.losses.distillation_loss import DistillationLoss
from mmcis.registry import MODELS


@MODELS.register_module()
class UnbiasedCrossEntropy(nn.Module):
    """Cross-entropy in which a background RoI may also be any of the first `old_classes` classes."""

    def __init__(self, *, old_classes: int, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.old_classes, self.loss_weight = old_classes, loss_weight

    def forward(
        self, logits: Tensor, labels: Tensor, weight: Tensor | None = None, avg_factor: Tensor | None = None
    ) -> Tensor:
        """`logits` are (RoIs, classes + 1), the background last; `labels` and `weight` are (RoIs,)."""
        log_probs = logits.log_softmax(1)
        background = torch.cat([log_probs[:, : self.old_classes], log_probs[:, -1:]], 1).logsumexp(
            1, keepdim=True
        )
        losses = -torch.cat([log_probs[:, :-1], background], 1).gather(1, labels[:, None])[:, 0]
        total = losses.sum() if weight is None else (losses * weight).sum()
        return self.loss_weight * total / (len(labels) if avg_factor is None else avg_factor)


@MODELS.register_module()
class UnbiasedClassKD(DistillationLoss):
    """Cross-entropy to the teacher's softmax, the student's new classes counting as background."""

    reads = 'logits'

    def distance(self, student: Tensor, teacher: Tensor) -> Tensor:
        num_old = teacher.shape[1] - 1
        log_probs = student.log_softmax(1)
        merged = torch.cat([log_probs[:, :num_old], log_probs[:, num_old:].logsumexp(1, keepdim=True)], 1)
        return -(teacher.softmax(1) * merged).mean()
