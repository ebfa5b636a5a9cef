"""Works around a crash in oneDNN, which runs torch's convolutions on x86 CPUs."""

from torch import Tensor, nn
from torch.nn import functional

#: oneDNN's widest channel block. Its strided 1 x 1 kernels crash on a partial block in channels-last memory.
CHANNEL_BLOCK_SIZE = 16


class SubsampledConv2d(nn.Conv2d):
    """A strided 1 x 1 convolution, computed at stride 1 on the pixels that it reads."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        pixels = input[..., :: self.stride[0], :: self.stride[1]]
        return functional.conv2d(pixels, weight, bias, groups=self.groups)


def guard_strided_convs(model: nn.Module) -> None:
    """Turn each convolution of `model` that would crash into a `SubsampledConv2d` with the same weights."""
    for conv in model.modules():
        if (
            type(conv) is nn.Conv2d
            and (conv.kernel_size, conv.padding) == ((1, 1), (0, 0))
            and conv.stride != (1, 1)
            and conv.in_channels % CHANNEL_BLOCK_SIZE
        ):
            conv.__class__ = SubsampledConv2d
