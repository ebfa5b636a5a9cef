"""The base class of every distillation loss."""

from typing import Any

from torch import Tensor, nn


class DistillationLoss(nn.Module):
    """Compares one output of the student with the teacher's. Subclasses set `reads` and define `distance`.

    `reads` is one of the distiller's `OUTPUTS`: see `MaskRCNNDistiller` and `MultiTeacherDistiller`.
    """

    reads: str

    def __init__(self, *, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, student: Any, teacher: Any) -> Tensor:
        return self.loss_weight * self.distance(student, teacher)

    def distance(self, student: Any, teacher: Any) -> Tensor:
        raise NotImplementedError
