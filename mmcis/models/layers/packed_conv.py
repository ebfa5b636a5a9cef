"""Frozen inference copies, whose large convolution weights are kept in oneDNN's blocked layout.

torch otherwise reorders them on every call, which on a small feature map takes as long as the convolution.
"""

import copy
from typing import Any, TypeVar

import torch
from mmdet.models.backbones.resnet import BasicBlock, Bottleneck
from torch import Tensor, nn

IS_SUPPORTED = torch.backends.mkldnn.is_available() and 'AVX' in torch.backends.cpu.get_cpu_capability()

ModuleT = TypeVar('ModuleT', bound=nn.Module)


class PackedConv2d(nn.Conv2d):
    """A convolution of an inference copy. Its weight must not change."""

    _packed_weight: Tensor | None = None

    def forward(self, input: Tensor) -> Tensor:
        if not self._should_pack(input):
            return super().forward(input)
        geometry = self.padding, self.stride, self.dilation, self.groups
        if self._packed_weight is None:
            self._packed_weight = torch.ops.mkldnn._reorder_convolution_weight(
                self.weight, *geometry, input.shape
            )
        return torch.ops.mkldnn._convolution_pointwise(
            input, self._packed_weight, self.bias, *geometry, 'none', [], ''
        )

    def _should_pack(self, input: Tensor) -> bool:
        return (
            input.is_cpu
            and 0 < input.numel() <= self.weight.numel()
            and input.dtype == torch.float32
            and not (input.requires_grad and torch.is_grad_enabled())
            and bool(torch.backends.mkldnn.enabled)
        )

    def __getstate__(self) -> dict[str, Any]:
        # A oneDNN tensor cannot be copied or pickled.
        return {**super().__getstate__(), '_packed_weight': None}


def build_inference_copy(module: ModuleT) -> ModuleT:
    """Return a frozen copy of `module` in eval mode. Later changes to `module` do not reach it."""
    inference_copy = copy.deepcopy(module).requires_grad_(False).eval()
    blocks = [block for block in inference_copy.modules() if isinstance(block, BasicBlock | Bottleneck)]
    for block in blocks if IS_SUPPORTED else ():
        for conv in block.modules():
            if type(conv) is nn.Conv2d and conv.padding_mode == 'zeros':
                conv.__class__ = PackedConv2d
    return inference_copy
