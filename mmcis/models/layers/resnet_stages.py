"""Runs mmdet's ResNet in parts: the trunk that all steps share, and the stages that a branch owns."""

import copy
from collections.abc import Sequence

import torch
from mmdet.models import ResNet
from torch import Tensor, nn

from mmcis.models.layers.backbone_features import BackboneFeatures
from mmcis.models.layers.norm_folding import forward_blocks, forward_stem


def is_resnet(backbone: nn.Module) -> bool:
    return type(backbone).forward is ResNet.forward


def get_trunk_modules(backbone: ResNet) -> nn.ModuleList:
    """Return the stem and layer1."""
    stem = [backbone.stem] if backbone.deep_stem else [backbone.conv1, backbone.norm1]
    return nn.ModuleList([*stem, backbone.layer1])


def extract_resnet_features(backbone: ResNet, inputs: Tensor) -> BackboneFeatures:
    """The trunk is the stem and layer1."""
    stem = forward_stem(backbone, inputs.contiguous(memory_format=torch.channels_last))
    trunk = forward_blocks(backbone.layer1, stem)
    return BackboneFeatures(inputs, trunk, lambda: forward_stages(backbone, trunk))


def forward_stages(backbone: nn.Module, trunk: Tensor) -> list[Tensor]:
    """Return `trunk`, and the outputs of the layers from layer2 on."""
    stages = [trunk]
    while (layer := getattr(backbone, f'layer{len(stages) + 1}', None)) is not None:
        stages.append(forward_blocks(layer, stages[-1]))
    return stages


def forward_neck(
    neck: nn.Module | None, stages: Sequence[Tensor], out_indices: Sequence[int]
) -> Sequence[Tensor]:
    feats = tuple(stages[index] for index in out_indices)
    return feats if neck is None else neck(feats)


def copy_stages(backbone: ResNet) -> nn.ModuleDict:
    """Copy the layers after the trunk, under their own names."""
    return copy.deepcopy(nn.ModuleDict({name: getattr(backbone, name) for name in backbone.res_layers[1:]}))


class Branch(nn.Module):
    """A frozen copy of a feature extractor: the ResNet from layer2 on, and the neck if there is one."""

    def __init__(self, backbone: ResNet, neck: nn.Module | None) -> None:
        super().__init__()
        self.out_indices = backbone.out_indices
        self.backbone = copy_stages(backbone)
        self.neck = copy.deepcopy(neck)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> 'Branch':
        return super().train(False)

    def forward(self, trunk: Tensor) -> Sequence[Tensor]:
        return forward_neck(self.neck, forward_stages(self.backbone, trunk), self.out_indices)
