import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models import SingleRoIExtractor

from mmcis.models.layers.roi_align import compute_roi_align_weights, flatten_feats


@given(st.integers(0, 10**6), st.sampled_from([0, 1, 2]), st.integers(0, 6), st.integers(1, 3))
def test_pooling_equals_roi_align(seed, sampling_ratio, num_rois, num_levels):
    torch.manual_seed(seed)
    strides = [4, 8, 16][:num_levels]
    layer = dict(type='RoIAlign', output_size=4, sampling_ratio=sampling_ratio)
    extractor = SingleRoIExtractor(layer, 3, strides, finest_scale=16)
    feats = [torch.randn(2, 3, 64 // stride, 96 // stride, requires_grad=True) for stride in strides]
    rois = torch.cat([torch.randint(2, (num_rois, 1)), tiny.make_random_bboxes(num_rois)], 1)
    actual = compute_roi_align_weights(extractor, feats, rois).pool(flatten_feats(feats))
    expected = extractor(feats, rois)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    if num_rois:
        grad_output = torch.randn_like(expected)
        gradients = [
            torch.autograd.grad(output, feats, grad_output, materialize_grads=True)
            for output in (actual, expected)
        ]
        torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
