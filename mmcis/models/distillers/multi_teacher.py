"""A YOLACT student's two teachers, and the losses between them (Gu et al., AAAI 2021, eq. 3 to 5)."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from mmcv.cnn import fuse_conv_bn
from torch import Tensor, nn

from mmcis.models.builder import build_detector
from mmcis.models.dense_heads.yolact_outputs import YOLACTOutputs
from mmcis.models.distillers.base import BaseDistiller, TeacherOutputs
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.models.layers.resnet_stages import is_resnet
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.structures.label_map import LabelMap

if TYPE_CHECKING:
    from mmcis.models.detectors.yolact import IncrementalYOLACT


class Teacher(nn.Module):
    """A frozen copy of `detector`.

    Args:
        weight: the paper's beta.
        max_heads: how many of its heads, sampled at random, are distilled in one iteration. None is all.
    """

    def __init__(self, detector: IncrementalYOLACT, weight: float, max_heads: int | None = None) -> None:
        super().__init__()
        self.model, self.weight, self.max_heads = build_inference_copy(detector), weight, max_heads
        if is_resnet(self.model.backbone):
            # Unlike folding at each call, this also covers the deep layers.
            fuse_conv_bn(self.model.backbone).requires_grad_(False).eval()
        self.to(memory_format=torch.channels_last)

    def sample_heads(self) -> list[int]:
        num_heads = len(self.model.heads)
        if self.max_heads is None or self.max_heads >= num_heads:
            return list(range(num_heads))
        return torch.randperm(num_heads)[: self.max_heads].tolist()

    def forward(self, trunk: Tensor, head_inds: Sequence[int]) -> YOLACTOutputs:
        return self.model.forward_heads(self.model.forward_from_trunk(trunk), head_inds)


class MultiTeacherDistiller(BaseDistiller):
    """`former` supervises the student's old heads, `expert` its last head, and both its prototypes.

    A loss reads one of these outputs, each with a list over the heads that are compared:

    ============== =============================================================================
    `mask_factors` (images, prototypes, h, w), and a list of (images, anchors, prototypes) weights
    `head_logits`  a list of (images, anchors, the head's classes + 1), with the background last
    `head_deltas`  a list of (images, anchors, 4)
    ============== =============================================================================

    Args:
        ground_truth_weight: the weight of YOLACT's own losses.
    """

    OUTPUTS = ('mask_factors', 'head_logits', 'head_deltas')

    def __init__(self, losses: Mapping[str, Mapping[str, Any] | None], ground_truth_weight: float) -> None:
        super().__init__(losses)
        self.ground_truth_weight = ground_truth_weight
        self.former: Teacher | None = None
        self.expert: Teacher | None = None

    @property
    def teachers(self) -> dict[str, Teacher]:
        """The teachers that contribute a loss."""
        teachers = {'former': self.former, 'expert': self.expert}
        return {name: teacher for name, teacher in teachers.items() if teacher and self.losses}

    @torch.no_grad()
    def forward_teacher(
        self, trunk: Tensor, student_feats: Sequence[Tensor], gt: GroundTruthBatch
    ) -> TeacherOutputs:
        """The selection is the indices of the old heads that are compared."""
        teachers = self.teachers
        head_inds = {
            'former': teachers['former'].sample_heads() if 'former' in teachers else [],
            'expert': [0],
        }
        outputs = {name: _name_outputs(teacher(trunk, head_inds[name])) for name, teacher in teachers.items()}
        return TeacherOutputs(head_inds['former'], outputs)

    def forward(self, student_outputs: YOLACTOutputs, teacher_outputs: TeacherOutputs) -> dict[str, Tensor]:
        """`student_outputs` has the selected heads, and then the last head."""
        losses = {}
        for role, teacher in self.teachers.items():
            heads = student_outputs.heads[:-1] if role == 'former' else student_outputs.heads[-1:]
            student, target = (
                _name_outputs(student_outputs._replace(heads=heads)),
                teacher_outputs.outputs[role],
            )
            for name, output in self.reads.items():
                losses[f'loss_{role}_{name}'] = teacher.weight * self.losses[name](
                    student[output], target[output]
                )
        return losses


def _name_outputs(outputs: YOLACTOutputs) -> dict[str, Any]:
    logits, deltas, coefficients = map(list, zip(*outputs.heads, strict=True))
    return {'mask_factors': (outputs.prototypes, coefficients), 'head_logits': logits, 'head_deltas': deltas}


def build_expert(
    student: IncrementalYOLACT, names: Sequence[str], initialize: Callable[[nn.Module], None] | None = None
) -> IncrementalYOLACT:
    """Return a YOLACT with one head, for `names`. Without `initialize`, it copies the student."""
    # The old classes stay in its scenario, so that it ignores their objects.
    label_map = LabelMap(student.scenario, ((),)).add_step(names)
    if initialize:
        expert: Any = build_detector(student.get_model_cfg() | label_map.to_cfg())
        initialize(expert)
        # The trunk runs once for the student and its teachers, so it must be the same in all.
        expert.get_trunk_modules().load_state_dict(student.get_trunk_modules().state_dict())
        return expert
    expert = copy.deepcopy(student)
    expert.bbox_head, expert.later_heads = student.build_head(len(names)), nn.ModuleList()
    expert.mask_head.add_classes(len(names))
    expert.label_map = label_map
    return expert
