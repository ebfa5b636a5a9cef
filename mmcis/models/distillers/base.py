"""The interface between a student and its teachers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from torch import Tensor, nn

from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.registry import MODELS
from mmcis.utils.errors import InputError


class TeacherOutputs(NamedTuple):
    #: What the student must evaluate for the comparison: RoIs, or the indices of heads.
    selection: Any
    #: For each teacher, its value of each of the distiller's `OUTPUTS`.
    outputs: dict[str, dict[str, Any]]


class BaseDistiller(nn.Module, ABC):
    """Holds frozen teachers, and the losses between them and the student.

    In each iteration the student calls `forward_teacher`, evaluates the `selection` that it returns in the
    same pass as its own samples, and calls the distiller with its outputs.

    Args:
        losses: named configs of `DistillationLoss`es. None disables one.
    """

    #: The values that a loss's `reads` may have.
    OUTPUTS: ClassVar[tuple[str, ...]]

    def __init__(self, losses: Mapping[str, Mapping[str, Any] | None]) -> None:
        super().__init__()
        self.losses = nn.ModuleDict({name: MODELS.build(cfg) for name, cfg in losses.items() if cfg})
        self.reads = {name: getattr(loss, 'reads', '') for name, loss in self.losses.items()}
        for name, output in self.reads.items():
            if output not in self.OUTPUTS:
                raise InputError(
                    f'The distillation loss {name!r} has reads={output!r}, but this model has {self.OUTPUTS}.'
                )
        self.required_outputs = frozenset(self.reads.values())

    @abstractmethod
    def forward_teacher(
        self, trunk: Tensor, student_feats: Sequence[Tensor], gt: GroundTruthBatch
    ) -> TeacherOutputs:
        """Run the teachers from the output of the frozen trunk, which they share with the student."""

    @abstractmethod
    def forward(self, student_outputs: Any, teacher_outputs: TeacherOutputs) -> dict[str, Tensor]:
        """Return the distillation losses by name."""
