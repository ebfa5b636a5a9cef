"""Multi-teacher distillation built plainly from stock mmdet modules: the reference for speed and results."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet.models import YOLACT
from mmdet.models.utils import unpack_gt_instances
from mmdet.registry import MODELS
from mmdet.structures import SampleList
from mmengine import ConfigDict, DefaultScope
from mmengine.structures import InstanceData
from torch import Tensor, nn

from mmcis.models.detectors.yolact import IncrementalYOLACT


class PlainYOLACT(YOLACT):
    """mmdet's YOLACT for the last head's classes, with the earlier heads beside it."""

    def __init__(self, init_args: Mapping[str, Any], head_sizes: Sequence[int]) -> None:
        cfg = ConfigDict(copy.deepcopy(init_args))
        cfg.bbox_head.num_classes = cfg.mask_head.num_classes = head_sizes[-1]
        super().__init__(**cfg)
        self.old_heads = nn.ModuleList(
            MODELS.build({**cfg.bbox_head, 'num_classes': n}) for n in head_sizes[:-1]
        )
        self.first_label = sum(head_sizes[:-1])
        self.teachers: dict[str, tuple[PlainYOLACT, float]] = {}
        self.lambdas: dict[str, float] = {}
        self.ground_truth_weight = 1.0

    def forward_heads(self, inputs: Tensor) -> tuple[Sequence[Tensor], Tensor, list[tuple]]:
        levels = self.extract_feat(inputs)
        heads = [head(levels) for head in (*self.old_heads, self.bbox_head)]
        return levels, self.mask_head.protonet(levels[0]), heads

    def loss(self, inputs: Tensor, samples: SampleList) -> dict[str, Any]:
        levels, prototypes, heads = self.forward_heads(inputs)
        original_instances, _, metas = unpack_gt_instances(samples)
        gt_instances = [
            InstanceData(bboxes=t.bboxes, masks=t.masks, labels=t.labels - self.first_label)
            for t in original_instances
        ]
        losses = self.bbox_head.loss_by_feat(*heads[-1], gt_instances, metas)
        positives = self.bbox_head.get_positive_infos()
        # As `mask_head.loss`, but on the prototypes that distillation needs too.
        pixels = prototypes.permute(0, 2, 3, 1).contiguous()
        masks = [
            (image @ positive.coeffs.T).sigmoid() for image, positive in zip(pixels, positives, strict=True)
        ]
        losses |= self.mask_head.loss_by_feat(
            masks, self.mask_head.segm_branch(levels[0]), gt_instances, metas, positives
        )
        losses = {name: self.ground_truth_weight * sum(parts).sum() for name, parts in losses.items()}
        for name, (teacher, beta) in self.teachers.items():
            with torch.no_grad():
                _, teacher_prototypes, teacher_heads = teacher.forward_heads(inputs)
            student = heads[:-1] if name == 'former' else heads[-1:]
            errors = torch.stack(
                [self.compute_errors(*pair) for pair in zip(student, teacher_heads, strict=True)]
            )
            cls, bbox, coefficients = errors.mean(0)
            terms = {
                'instance': F.mse_loss(prototypes, teacher_prototypes) + coefficients,
                'cls': cls,
                'bbox': bbox,
            }
            losses |= {
                f'loss_{name}_{term}': beta * weight * terms[term] for term, weight in self.lambdas.items()
            }
        return losses

    def compute_errors(self, student: tuple, teacher: tuple) -> Tensor:
        """Return the mean squared errors of two heads' class logits, box deltas and coefficients."""

        def flatten_levels(levels: Sequence[Tensor]) -> Tensor:
            return torch.cat([level.flatten(2) for level in levels], 2).unflatten(1, (anchors, -1))

        anchors = self.bbox_head.num_base_priors
        (logits, *others), (teacher_logits, *teacher_others) = (
            map(flatten_levels, student),
            map(flatten_levels, teacher),
        )
        pairs = zip([logits[:, :, :-1], *others], [teacher_logits[:, :, :-1], *teacher_others], strict=True)
        return torch.stack([F.mse_loss(*pair) for pair in pairs])

    def predict(self, inputs: Tensor, samples: SampleList, rescale: bool = True) -> SampleList:
        levels = self.extract_feat(inputs)
        by_head, first_label = [], 0
        for head in (*self.old_heads, self.bbox_head):
            by_head.append(head.predict(levels, samples, rescale=False))
            for detections in by_head[-1]:
                detections.labels += first_label
            first_label += head.num_classes
        merged = [InstanceData.cat(list(parts)) for parts in zip(*by_head, strict=True)]
        best = [
            detections[detections.scores.argsort(descending=True)[: self.test_cfg.max_per_img]]
            for detections in merged
        ]
        results = self.mask_head.predict(levels, samples, rescale=rescale, results_list=best)
        return self.add_pred_to_datasample(samples, results)


def to_plain_names(model: IncrementalYOLACT, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the weights or gradients of an mmcis model, as its plain equivalent holds them."""
    mmcis_prefixes = ['bbox_head.', *(f'later_heads.{index}.' for index in range(len(model.later_heads)))]
    plain_prefixes = [*(f'old_heads.{index}.' for index in range(len(model.later_heads))), 'bbox_head.']
    renamed = {}
    for name, tensor in tensors.items():
        if 'segm_conv' in name:
            tensor = tensor.roll(1, 0)[-model.heads[-1].num_classes :].roll(-1, 0)
        prefixes = [
            pair for pair in zip(mmcis_prefixes, plain_prefixes, strict=True) if name.startswith(pair[0])
        ]
        renamed[name.replace(*prefixes[0]) if prefixes else name] = tensor
    return renamed


def to_plain(model: IncrementalYOLACT) -> PlainYOLACT:
    """Return the plain equivalent of a model and its teachers, with the same weights, mode and device."""
    with DefaultScope.overwrite_default_scope('mmdet'):
        plain = PlainYOLACT(model.init_args, [head.num_classes for head in model.heads])
    weights = to_plain_names(model, model.state_dict())
    for name, norm in plain.named_modules():
        if isinstance(norm, nn.BatchNorm2d) and f'{name}.weight' not in weights:
            # A teacher's BatchNorm is folded into the convolution before it: unfold its shift.
            conv = name.replace('bn', 'conv').replace('downsample.1', 'downsample.0')
            norm.running_var -= norm.eps
            weights |= norm.state_dict(prefix=f'{name}.') | {f'{name}.bias': weights.pop(f'{conv}.bias')}
    plain.load_state_dict(weights)
    plain.backbone.norm_eval |= len(model.scenario) > 1
    if model.distiller:
        plain.lambdas = {name: loss.loss_weight for name, loss in model.distiller.losses.items()}
        plain.ground_truth_weight = model.distiller.ground_truth_weight
        plain.teachers = {
            name: (to_plain(teacher.model), teacher.weight)
            for name, teacher in model.distiller.teachers.items()
        }
    return plain.to(next(model.parameters()).device).train(model.training)
