import pytest
import tiny
import tiny_retain
import torch
from mmengine.structures import InstanceData

from mmcis.models.adapters.feature_cache import FeatureCache
from mmcis.models.adapters.resampling import crop_own_maps, crop_shared_map
from mmcis.models.builder import build_detector
from mmcis.utils.errors import InputError


def compute_class_gradients(batch):
    """Return the gradient of the loss at the class logits of the only image."""
    model, outputs = tiny_retain.build_model(use_encoder=False), []
    model.adapters[0].network.register_forward_hook(lambda *call: outputs.append(call[2]))
    losses = tiny.compute_losses(model, batch)
    gradients = torch.autograd.grad(losses['loss_cls'] + losses['loss_dice'], outputs[0].class_logits)[0]
    return gradients.flatten(1), outputs[0].points


@pytest.mark.parametrize('labels', [((2, 3), (3,)), ((), ()), ((0,), (1,))], ids=['new', 'negative', 'known'])
def test_every_parameter_gets_a_finite_gradient(labels):
    model = tiny_retain.build_model(num_views=3)
    with model.offload_frozen_modules():
        sum(tiny.compute_losses(model, tiny.make_batch(labels)).values()).backward()
        assert all(name.startswith('adapters.0.') for name in model.state_dict())
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_ignored_regions_and_classes_are_not_background():
    batch = tiny.make_batch([()])
    sample = batch['data_samples'][0]
    sample.ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 64, 96]]), labels=torch.tensor([2]))
    sample.set_metainfo(dict(ignored_labels=(3,)))
    gradients, points = compute_class_gradients(batch)
    assert (gradients[0, points[:, 0] < 64] == 0).all()
    assert (gradients[0, points[:, 0] > 76] > 0).all()
    assert (gradients[1] == 0).all()


def test_cached_features_give_the_same_losses_without_running_the_base():
    model, calls, losses = tiny_retain.build_model(), [], []
    model.encoder.register_forward_hook(lambda *_: calls.append('encoder'))
    model.base.backbone.layer3.register_forward_hook(lambda *_: calls.append('base'))
    for cache in [None, *[FeatureCache(2**30, 0)] * 2]:
        model.feature_cache = cache
        calls.clear()
        torch.manual_seed(0)
        losses.append(tiny.compute_losses(model, tiny.make_batch([(2,), (3,)])))
    assert calls == []
    assert losses[0] == losses[1] == losses[2]


def test_encoder_runs_once_for_all_adapters():
    model, calls = tiny_retain.build_model(num_adapters=3), []
    model.encoder.register_forward_hook(lambda *_: calls.append(1))
    tiny.predict_instances(model, tiny.make_batch([()]))
    assert len(calls) == 1


@pytest.mark.parametrize(
    'normalization',
    [
        dict(bgr_to_rgb=False, mean=[104, 116, 124], std=[1, 1, 1]),
        dict(bgr_to_rgb=False, mean=None, std=None),
    ],
)
def test_encoder_input_is_independent_of_the_base_normalization(normalization):
    images = []
    for options in ({}, normalization):
        overrides = {f'model__data_preprocessor__{key}': value for key, value in options.items()}
        model = tiny_retain.build_model(base=tiny.build_model(**overrides))
        model.encoder.register_forward_pre_hook(lambda _, inputs: images.append(inputs[0]))
        tiny.predict_instances(model, tiny.make_batch([()]))
    torch.testing.assert_close(*images, atol=1e-4, rtol=0)


@pytest.mark.parametrize('scale', [0.5, 1.0])
def test_model_is_rebuilt_from_its_config_and_weights(scale):
    model = tiny_retain.build_model(num_adapters=2, scale=scale)
    model.add_overlaps([('c0', 'a')])
    for adapter in model.adapters:
        torch.nn.init.zeros_(adapter.network.conv_cls.bias)
        torch.nn.init.constant_(adapter.mask_head.refinement[-1].bias, 3)
    rebuilt = build_detector(model.get_model_cfg())
    rebuilt.load_state_dict(model.state_dict())
    assert rebuilt.overlaps == [['a', 'c0']]
    for actual, expected in zip(*map(tiny.predict_instances, (rebuilt, model)), strict=True):
        assert (expected.labels >= 4).any()
        tiny.assert_same_instances(actual, expected)


def test_adapter_on_resnet_50_with_dinov2_has_under_two_million_parameters():
    model = tiny_retain.build_model(0, False, tiny.build_model(tiny.CONFIGS / 'retain/retain_voc_15-5.py'))
    model.add_encoder(dict(type='DINOv2Encoder'))
    model.add_adapter(list(map(str, range(80))), dict(type='DenseAdapter', use_encoder=True))
    assert 1e6 < sum(tensor.numel() for tensor in model.adapters[0].state_dict().values()) < 2e6


@pytest.mark.parametrize('scale', [0, 100, 'large'])
def test_invalid_scale_is_rejected(scale):
    with pytest.raises(InputError, match='scale'):
        tiny_retain.build_model(scale=scale)


def test_crops_sample_at_the_centers_of_their_bins():
    xs = (torch.arange(20) + 0.5).expand(10, 20)
    rois = torch.tensor([[0.25, 0.2, 0.45, 0.8], [0.2, 0.2, 0.8, 0.4]])
    expected = torch.tensor([[5.5, 6.5, 7.5, 8.5], [5.5, 8.5, 11.5, 14.5]])[:, None, None].expand(2, 1, 4, 4)
    torch.testing.assert_close(crop_shared_map(xs[None, None], rois, 4), expected)
    torch.testing.assert_close(crop_own_maps(xs.expand(2, 10, 20), rois, 4), expected)
