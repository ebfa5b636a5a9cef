"""The layers of a RoI head that have rows for each class, and how those rows match across steps."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from mmdet.models import StandardRoIHead
from torch import Tensor, nn


class ClassLayer(NamedTuple):
    name: str
    module: nn.Module
    rows_per_class: int
    init_std: float


def get_common_rows(param_name: str, earlier: Tensor, later: Tensor) -> Tensor:
    """Return, for each row of a head's tensor at an earlier step, the same row's index at a later step."""
    rows = torch.arange(len(earlier), device=later.device)
    if 'fc_cls' in param_name.split('.'):
        # The background is the last row, so it moves.
        rows[-1] = len(later) - 1
    return rows


@torch.no_grad()
def grow_class_layers(head: StandardRoIHead, num_added: int) -> None:
    """Add rows for `num_added` classes to the classifier, the box regressor and the mask predictor."""
    for layer in _iter_class_layers(head):
        for param_name, old in list(layer.module.named_parameters()):
            new = old.new_zeros(len(old) + layer.rows_per_class * num_added, *old.shape[1:])
            if param_name == 'weight':
                new.normal_(std=layer.init_std)
            new[get_common_rows(layer.name, old, new)] = old
            _replace_parameter(layer.module, param_name, new)
    head.bbox_head.num_classes = head.mask_head.num_classes = head.bbox_head.num_classes + num_added


@torch.no_grad()
def reset_class_layers(head: StandardRoIHead, num_classes: int) -> None:
    """Replace the head's classes with `num_classes` new ones, each initialized to their mean."""
    num_old = head.bbox_head.num_classes
    for layer in _iter_class_layers(head):
        num_rows = layer.rows_per_class * num_old
        for param_name, old in list(layer.module.named_parameters()):
            mean = old[:num_rows].unflatten(0, (num_old, layer.rows_per_class)).mean(0)
            # The rows after the classes' belong to the background, and are kept.
            _replace_parameter(layer.module, param_name, torch.cat([*[mean] * num_classes, old[num_rows:]]))
    head.bbox_head.num_classes = head.mask_head.num_classes = num_classes


def _iter_class_layers(head: StandardRoIHead) -> Iterator[ClassLayer]:
    yield ClassLayer('fc_cls', head.bbox_head.fc_cls, 1, 0.01)
    if not head.bbox_head.reg_class_agnostic:
        yield ClassLayer('fc_reg', head.bbox_head.fc_reg, 4, 0.001)
    if not head.mask_head.class_agnostic:
        yield ClassLayer('conv_logits', head.mask_head.conv_logits, 1, 0.001)


def _replace_parameter(module: nn.Module, name: str, values: Tensor) -> None:
    setattr(module, name, nn.Parameter(values))
    setattr(module, 'out_features' if isinstance(module, nn.Linear) else 'out_channels', len(values))
