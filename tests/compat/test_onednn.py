import pytest
import torch
from torch import nn

from mmcis.compat.onednn import SubsampledConv2d, guard_strided_convs


@pytest.mark.parametrize('in_channels', [1, 4, 6, 8, 12, 20])
@pytest.mark.parametrize('size', [(32, 32), (17, 30)])
def test_narrow_strided_conv_trains_in_channels_last_with_onednn(in_channels, size):
    conv = nn.Conv2d(in_channels, 2 * in_channels, 1, stride=2).to(memory_format=torch.channels_last)
    guard_strided_convs(conv)
    assert isinstance(conv, SubsampledConv2d) and torch.backends.mkldnn.enabled
    inputs = torch.randn(2, in_channels, *size).to(memory_format=torch.channels_last).requires_grad_()
    # oneDNN has no float64 kernels.
    expected = nn.functional.conv2d(
        inputs.double(), conv.weight.double(), conv.bias.double(), stride=2
    ).float()
    results = [
        (output, torch.autograd.grad(output.square().mean(), [inputs, conv.weight]))
        for output in (conv(inputs), expected)
    ]
    torch.testing.assert_close(*results)
