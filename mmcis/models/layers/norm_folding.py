"""Runs mmdet's ResNet blocks with each frozen BatchNorm folded into the convolution before it."""

from collections.abc import Iterable
from typing import Any

from mmdet.models.backbones.resnet import BasicBlock, Bottleneck, ResNet
from torch import Tensor, nn

from mmcis.models.layers.packed_conv import PackedConv2d


def get_frozen_affine(norm: Any) -> tuple[Tensor, Tensor] | None:
    """Return the (channels, 1, 1, 1) scale and (channels,) shift of `norm`, or None if it is not frozen."""
    if type(norm) is not nn.BatchNorm2d or norm.training or not norm.affine or norm.weight.requires_grad:
        return None
    assert norm.running_mean is not None and norm.running_var is not None
    scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
    return scale[:, None, None, None], norm.bias - norm.running_mean * scale


def forward_conv_norm(conv: Any, norm: nn.Module, inputs: Tensor) -> Tensor:
    # Folding replaces a pass over the output with one over the weights.
    should_fold = (
        type(conv) in (nn.Conv2d, PackedConv2d) and conv.bias is None and inputs.numel() > conv.weight.numel()
    )
    if should_fold and (affine := get_frozen_affine(norm)):
        return conv._conv_forward(inputs, conv.weight * affine[0], affine[1])
    return norm(conv(inputs))


def forward_stem(backbone: ResNet, images: Tensor) -> Tensor:
    if backbone.deep_stem:
        outputs = backbone.stem(images)
    else:
        outputs = forward_conv_norm(backbone.conv1, backbone.norm1, images)
    # ReLU and max pooling commute, and pooling first leaves a quarter of the work.
    return backbone.maxpool(outputs).relu_()


def forward_blocks(blocks: Iterable[nn.Module], inputs: Tensor) -> Tensor:
    for block in blocks:
        inputs = _forward_block(block, inputs)
    return inputs


def _forward_block(block: BasicBlock | Bottleneck, inputs: Tensor) -> Tensor:
    if type(block) not in (BasicBlock, Bottleneck) or block.with_cp or getattr(block, 'with_plugins', False):
        return block(inputs)
    outputs = forward_conv_norm(block.conv1, block.norm1, inputs).relu_()
    outputs = forward_conv_norm(block.conv2, block.norm2, outputs)
    if type(block) is Bottleneck:
        outputs = forward_conv_norm(block.conv3, block.norm3, outputs.relu_())
    if block.downsample is not None:
        *pooling, conv, norm = block.downsample
        inputs = forward_conv_norm(conv, norm, pooling[0](inputs) if pooling else inputs)
    return outputs.add_(inputs).relu_()
