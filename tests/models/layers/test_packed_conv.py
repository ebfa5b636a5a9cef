import copy

import pytest
import tiny
import tiny_yolact
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from mmcis.models.layers.packed_conv import IS_SUPPORTED, PackedConv2d, build_inference_copy

pytestmark = pytest.mark.skipif(not IS_SUPPORTED, reason='needs oneDNN on x86')


@given(
    st.fixed_dictionaries(
        dict(
            kernel_size=st.sampled_from([1, 3, (1, 3)]),
            stride=st.integers(1, 2),
            padding=st.integers(1, 2),
            dilation=st.integers(1, 2),
            groups=st.sampled_from([1, 4, 16]),
            bias=st.booleans(),
        )
    ),
    st.lists(st.tuples(st.integers(0, 2), st.integers(3, 8), st.integers(3, 8)), min_size=2, max_size=3),
    st.sampled_from([torch.contiguous_format, torch.channels_last]),
)
@torch.no_grad()
def test_packed_conv_equals_conv_at_every_input_size(options, shapes, memory_format):
    torch.manual_seed(0)
    packed = PackedConv2d(32, 48, **options).to(memory_format=memory_format)
    for batch_size, height, width in shapes:
        inputs = torch.randn(batch_size, 32, height, width).to(memory_format=memory_format)
        torch.testing.assert_close(packed(inputs), nn.Conv2d.forward(packed, inputs))


def test_gradient_reaches_the_input_of_a_packed_conv():
    packed, inputs = PackedConv2d(32, 48, 3).requires_grad_(False), torch.randn(1, 32, 5, 4)
    packed(inputs)
    inputs.requires_grad_()
    outputs = packed(inputs), nn.Conv2d.forward(packed, inputs)
    torch.testing.assert_close(*(torch.autograd.grad(output.sum(), inputs) for output in outputs))


@pytest.mark.parametrize(
    'name', ['layer4.1.conv2.weight', 'layer1.0.bn1.weight', 'layer1.0.bn1.running_mean']
)
def test_partial_write_through_data_changes_the_model_and_not_its_copy(name):
    def compute_logits(model):
        with torch.no_grad():
            return model(inputs)[1][0].logits

    model, inputs = tiny_yolact.build_base_model().eval(), torch.randn(1, 3, 64, 64)
    inference_copy = build_inference_copy(model)
    before = compute_logits(model)
    torch.testing.assert_close(compute_logits(inference_copy), before)
    assert inference_copy.backbone.layer4[1].conv2._packed_weight is not None

    model.backbone.state_dict(keep_vars=True)[name].data[3] += 1
    rebuilt = tiny_yolact.build_base_model().eval()
    rebuilt.load_state_dict(model.state_dict())
    assert not torch.allclose(compute_logits(model), before, atol=1e-3)
    torch.testing.assert_close(compute_logits(model), compute_logits(rebuilt))
    torch.testing.assert_close(compute_logits(copy.deepcopy(inference_copy)), before)


def test_inference_copy_works_in_inference_mode():
    model = tiny.build_model()
    expected = tiny.predict_instances(model)
    with torch.inference_mode():
        for pair in zip(tiny.predict_instances(build_inference_copy(model)), expected, strict=True):
            tiny.assert_same_instances(*pair)
