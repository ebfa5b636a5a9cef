"""The fallbacks for mmcv's compiled ops, against their definitions, and the compiled ops if installed."""

import math
import sys
from itertools import product

import pytest
import torch
from fixtures.stock import HAS_COMPILED_OPS
from mmcv import ops
from mmcv.ops.multi_scale_deform_attn import MultiScaleDeformableAttnFunction
from torch.nn import functional

from mmcis.compat import mmcv_ops

OP_MODULES = ('nms', 'roi_align', 'deform_conv', 'modulated_deform_conv', 'multi_scale_deform_attn', 'carafe')
needs_compiled = pytest.mark.skipif(not HAS_COMPILED_OPS, reason='needs a compiled mmcv')


@pytest.fixture
def use_fallbacks(monkeypatch):
    """Call it to put the fallbacks behind mmcv's own Python functions."""
    torch.manual_seed(0)

    def switch_extension():
        for name in OP_MODULES:
            monkeypatch.setattr(sys.modules[f'mmcv.ops.{name}'], 'ext_module', mmcv_ops)

    return switch_extension


def make_random_boxes(count):
    """Some of them cross the edges of a 60 x 60 image."""
    top_left = torch.rand(count, 2) * 70 - 10
    return torch.cat([top_left, top_left + torch.rand(count, 2) * 40], 1)


def assert_same_with_gradients(actual, expected, inputs):
    grad_output = torch.randn_like(expected)
    results = [(output, torch.autograd.grad(output, inputs, grad_output)) for output in (actual, expected)]
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def sample_bilinear(image, y, x):
    """Interpolate a (channels, height, width) image, which is 0 outside, at pixel coordinates."""
    row_weights = (1 - (torch.arange(image.shape[1]) - y).abs()).clamp(min=0)
    column_weights = (1 - (torch.arange(image.shape[2]) - x).abs()).clamp(min=0)
    return image @ column_weights @ row_weights


@needs_compiled
@pytest.mark.parametrize('offset', [0, 1])
@pytest.mark.parametrize('threshold', [0.3, 0.5, 0.7])
def test_nms_equals_compiled(use_fallbacks, offset, threshold):
    boxes, scores, labels = make_random_boxes(500), torch.rand(500), torch.randint(3, (500,))
    config = dict(iou_threshold=threshold, offset=offset)

    def run_nms():
        empty = ops.nms(boxes[:0], scores[:0], **config)
        return ops.nms(boxes, scores, **config), ops.batched_nms(boxes, scores, labels, config), empty

    def run_soft_nms():
        methods = ('naive', 'linear', 'gaussian')
        return [ops.soft_nms(boxes, scores, method=method, **config) for method in methods]

    expected, expected_soft = run_nms(), run_soft_nms()
    use_fallbacks()
    torch.testing.assert_close(run_nms(), expected, rtol=0, atol=0)
    torch.testing.assert_close(run_soft_nms(), expected_soft)
    assert 0 < len(expected[0][1]) < 500


@needs_compiled
@pytest.mark.parametrize('aligned', [True, False])
@pytest.mark.parametrize('sampling_ratio', [0, 2])
@pytest.mark.parametrize('scale', [1.0, 0.25])
def test_roi_align_and_its_gradient_equal_compiled(use_fallbacks, aligned, sampling_ratio, scale):
    features = torch.randn(2, 4, int(60 * scale), int(52 * scale), requires_grad=True)
    rois = torch.cat([torch.randint(2, (50, 1)), make_random_boxes(50)], 1)
    grad_output = torch.randn(50, 4, 7, 5)

    def run_roi_align():
        output = ops.roi_align(features, rois, (7, 5), scale, sampling_ratio, 'avg', aligned)
        return output, torch.autograd.grad(output, features, grad_output)[0]

    expected = run_roi_align()
    use_fallbacks()
    torch.testing.assert_close(run_roi_align(), expected, rtol=1e-5, atol=1e-5)


def test_nms_matches_known_values(use_fallbacks):
    use_fallbacks()
    # Their IoU is 1/3, or 1/2 if both ends of a side count.
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2]]), torch.tensor([0.8, 0.9])
    assert ops.nms(boxes, scores, 0.4)[1].tolist() == [1, 0]
    assert ops.nms(boxes, scores, 0.4, offset=1)[1].tolist() == [1]


@pytest.mark.parametrize(
    ('options', 'expected_scores'),
    [
        (dict(method='naive'), {1: 0.9, 2: 0.6}),
        (dict(method='linear'), {1: 0.9, 2: 0.6, 0: 0.8 * 2 / 3}),
        (dict(method='linear', offset=1), {1: 0.9, 2: 0.6, 0: 0.4}),
        (dict(method='linear', iou_threshold=0.4), {1: 0.9, 0: 0.8, 2: 0.6}),
        (dict(method='linear', min_score=0.55), {1: 0.9, 2: 0.6}),
        (dict(method='gaussian', sigma=0.5), {1: 0.9, 0: 0.8 * math.exp(-2 / 9), 2: 0.6}),
    ],
)
def test_soft_nms_matches_known_values(use_fallbacks, options, expected_scores):
    use_fallbacks()
    boxes, scores = torch.tensor([[0.0, 0, 2, 2], [1, 0, 3, 2], [7, 7, 9, 9]]), torch.tensor([0.8, 0.9, 0.6])
    detections, indices = ops.soft_nms(boxes, scores, **options)
    assert indices.tolist() == list(expected_scores)
    assert detections[:, 4].tolist() == pytest.approx(list(expected_scores.values()))
    assert torch.equal(detections[:, :4], boxes[indices])
    assert ops.soft_nms(boxes[:0], scores[:0])[0].shape == (0, 5)


def test_roi_align_matches_known_values(use_fallbacks):
    use_fallbacks()
    features = torch.arange(16.0).view(1, 1, 4, 4).requires_grad_()
    output = ops.roi_align(features, torch.tensor([[0.0, 0, 0, 8, 4]]), (1, 2), 0.5)
    output.sum().backward()
    assert output.flatten().tolist() == [2.5, 4.5]
    assert features.grad[0, 0].tolist() == [[0.25] * 4] * 2 + [[0] * 4] * 2


@pytest.mark.parametrize('is_modulated', [False, True])
def test_deformable_convolution_matches_its_definition(use_fallbacks, is_modulated):
    use_fallbacks()
    stride, padding, dilation, groups, deform_groups = (2, 1), (1, 0), (1, 2), 2, 2
    shapes = (1, 4, 5, 5), (1, deform_groups * 12, 3, 3), (6, 2, 3, 2), (1, deform_groups * 6, 3, 3), (6,)
    image, offset, weight, mask, bias = inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    samples = []
    for group, tap, row, column in product(range(deform_groups), range(6), range(3), range(3)):
        dy, dx = offset[0].view(deform_groups, 6, 2, 3, 3)[group, tap, :, row, column]
        y = row * stride[0] - padding[0] + tap // 2 * dilation[0] + dy
        x = column * stride[1] - padding[1] + tap % 2 * dilation[1] + dx
        factor = mask[0, group * 6 + tap, row, column] if is_modulated else 1
        samples.append(factor * sample_bilinear(image[0].chunk(deform_groups)[group], y, x))
    columns = torch.stack(samples).view(deform_groups, 6, 3, 3, 2).permute(0, 4, 1, 2, 3).reshape(1, 24, 3, 3)
    expected = functional.conv2d(
        columns, weight.view(6, 12, 1, 1), bias if is_modulated else None, groups=groups
    )
    geometry = stride, padding, dilation, groups, deform_groups
    if is_modulated:
        actual = ops.modulated_deform_conv2d(image, offset, mask, weight, bias, *geometry)
    else:
        actual, inputs = ops.deform_conv2d(image, offset, weight, *geometry), inputs[:3]
    assert_same_with_gradients(actual, expected, inputs)


def test_deformable_convolution_samples_zero_at_nan_offsets(use_fallbacks):
    """A backbone's shapes are probed before its weights are loaded."""
    use_fallbacks()
    offset = torch.full((1, 18, 2, 2), torch.nan)
    assert not ops.deform_conv2d(torch.ones(1, 1, 4, 4), offset, torch.ones(1, 1, 3, 3)).any()


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=pytest.mark.cuda)])
def test_deformable_attention_matches_its_definition(use_fallbacks, device):
    """mmcv's module calls this function for tensors on a GPU."""
    use_fallbacks()
    shapes, start_inds = torch.tensor([[3, 4], [2, 2]]), torch.tensor([0, 12])
    # One image; 16 keys, 3 queries, 2 heads of 5 channels, 2 levels and 2 points.
    sizes = (1, 16, 2, 5), (1, 3, 2, 2, 2, 2), (1, 3, 2, 2, 2)
    value, locations, weights = inputs = [torch.rand(size, requires_grad=True) for size in sizes]
    expected = torch.zeros(1, 3, 2, 5)
    for query, head, level, point in product(range(3), range(2), range(2), range(2)):
        height, width = shapes[level].tolist()
        image = value[0, start_inds[level] :, head][: height * width].T.reshape(5, height, width)
        x, y = locations[0, query, head, level, point]
        sample = sample_bilinear(image, y * height - 0.5, x * width - 0.5)
        expected[0, query, head] += weights[0, query, head, level, point] * sample
    arguments = [tensor.to(device) for tensor in (value, shapes, start_inds, locations, weights)]
    actual = MultiScaleDeformableAttnFunction.apply(*arguments, 64).cpu()
    assert_same_with_gradients(actual, expected.flatten(2), inputs)


def test_carafe_matches_its_definition(use_fallbacks):
    use_fallbacks()
    inputs = [torch.randn(shape, requires_grad=True) for shape in ((2, 4, 2, 3), (2, 2 * 9, 4, 6))]
    features, masks = inputs
    padded, expected = functional.pad(features, [1] * 4), torch.zeros(2, 4, 4, 6)
    for channel, row, column in product(range(4), range(4), range(6)):
        window = padded[:, channel, row // 2 : row // 2 + 3, column // 2 : column // 2 + 3]
        kernel = masks[:, :, row, column].chunk(2, 1)[channel // 2]
        expected[:, channel, row, column] = (window.flatten(1) * kernel).sum(1)
    assert_same_with_gradients(ops.carafe(features, masks, 3, 2, 2), expected, inputs)


@pytest.mark.skipif(HAS_COMPILED_OPS, reason='needs mmcv-lite')
def test_a_missing_op_is_named_in_the_error():
    features, rois = torch.zeros(1, 1, 4, 4), torch.tensor([[0.0, 0, 0, 2, 2]])
    with pytest.raises(NotImplementedError, match=r'roi_pool_forward.*compiled mmcv'):
        ops.roi_pool(features, rois, 1)
    with pytest.raises(NotImplementedError, match='max pooling'):
        ops.roi_align(features, rois, 1, 1.0, 0, 'max')
