"""Mixed precision, and the fused optimizer."""

import copy

import pytest
import tiny
import torch
from engine import runs
from mmdet.models import BaseDetector
from mmengine.optim import build_optim_wrapper as build_mmengine_wrapper
from torch import nn

from mmcis.engine import optimizer as optimizers
from mmcis.engine.optimizer import build_optim_wrapper

REQUIRES_GPU = pytest.mark.cuda


@pytest.mark.parametrize('method', runs.METHODS)
@pytest.mark.parametrize(
    'amp', [True, *(pytest.param(name, marks=REQUIRES_GPU) for name in ('bfloat16', 'float16'))]
)
def test_amp_computes_in_half_precision_and_keeps_losses_in_full(tmp_path, monkeypatch, method, amp):
    layers, loss_dtypes = set(), set()

    def record_loss_dtypes(detector, losses, parse=BaseDetector.parse_losses):
        loss_dtypes.update((name, value.dtype) for name, value in losses.items())
        return parse(detector, losses)

    def convolve(*args, original=nn.Conv2d._conv_forward):
        output = original(*args)
        layers.add((output.dtype, torch.is_grad_enabled()))
        return output

    monkeypatch.setattr(optimizers, 'has_cpu_bfloat16', lambda: True)
    # The plan's time estimate makes passes of its own, in float32.
    monkeypatch.setattr('mmcis.engine.hooks.adapter_growth.time_adapter', lambda *args: (0, 0))
    monkeypatch.setattr(BaseDetector, 'parse_losses', record_loss_dtypes)
    monkeypatch.setattr(nn.Conv2d, '_conv_forward', convolve)
    # A loss scaler skips its first updates, while it finds its scale.
    cfg = runs.build_config(method, tmp_path, amp=amp, max_iters=20 if amp == 'float16' else 2)
    runner = runs.train(cfg)
    assert {dtype for dtype, training in layers if training} == {
        getattr(torch, 'bfloat16' if amp is True else amp)
    }
    assert len(loss_dtypes) >= 4 and {dtype for _, dtype in loss_dtypes} == {torch.float32}
    before, after = (runner.load_step_checkpoint(step).state_dict for step in (1, 2))
    assert all(tensor.dtype in (torch.float32, torch.int64) for tensor in after.values())
    # `retain` leaves the old weights unchanged.
    is_changed = [
        not torch.equal(before[name], after[name])
        for name in before
        if before[name].shape == after[name].shape
    ]
    assert any(is_changed) == (method != 'retain')


def build_network(device):
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 16, 3), nn.Conv2d(16, 32, 1), nn.Conv2d(32, 32, (1, 3), groups=32)]
    layers += [nn.ConvTranspose2d(32, 16, 2, 2), nn.GroupNorm(4, 16), nn.Conv2d(16, 1, 3)]
    return nn.Sequential(*layers).to(device, memory_format=torch.channels_last)


def update_weights(model, wrapper, seed):
    inputs = torch.randn(2, 3, 9, 11, generator=torch.Generator().manual_seed(seed)).to(
        model[0].weight.device
    )
    with wrapper.optim_context(model):
        loss = model(inputs).float().square().mean()
    wrapper.update_params(loss)


def test_cpu_without_bfloat16_uses_it_only_when_explicit(monkeypatch):
    monkeypatch.setattr(optimizers, 'has_cpu_bfloat16', lambda: False)
    model = build_network('cpu')

    def get_compute_dtype(amp):
        with build_optim_wrapper(model, dict(optimizer=dict(type='SGD', lr=0.1)), amp).optim_context(model):
            return model[0](torch.zeros(1, 3, 4, 4)).dtype

    with pytest.warns(UserWarning, match='trains in float32'):
        assert get_compute_dtype(True) == torch.float32
    assert get_compute_dtype('bfloat16') == torch.bfloat16


@pytest.mark.parametrize('device', ['cpu', pytest.param('cuda', marks=REQUIRES_GPU)])
@pytest.mark.parametrize('optimizer', [dict(type='AdamW', eps=1e-4), dict(type='SGD', momentum=0.9)], ids=str)
def test_fused_optimizer_matches_reference_on_channels_last_weights(device, optimizer):
    optimizer = dict(optimizer, lr=0.01, weight_decay=0.05)
    model, reference_model = build_network(device), build_network(device)
    config = dict(optimizer=optimizer, paramwise_cfg=dict(norm_decay_mult=0), clip_grad=dict(max_norm=0.1))
    wrapper, reference = (
        build_optim_wrapper(model, config, False),
        build_mmengine_wrapper(reference_model, copy.deepcopy(config)),
    )
    assert bool(wrapper.optimizer.defaults.get('fused')) == (torch.__version__ >= '2.6')
    assert len(wrapper.optimizer.param_groups) == 2
    for seed in range(5):
        update_weights(model, wrapper, seed)
        update_weights(reference_model, reference, seed)
        if seed == 2:
            state = copy.deepcopy(wrapper.state_dict())
            wrapper = build_optim_wrapper(model, config, False)
            wrapper.load_state_dict(state)
    tolerance = 1e-6 if device == 'cpu' else 1e-4
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict(), rtol=0, atol=tolerance)
    assert (model[0].weight - build_network(device)[0].weight).abs().max() > 2e-4


@REQUIRES_GPU
def test_momentum_starts_from_zero_after_a_skipped_first_update():
    model = build_network('cuda')
    config = dict(optimizer=dict(type='SGD', lr=0.01, momentum=0.9), loss_scale=dict(init_scale=2.0**60))
    wrapper = build_optim_wrapper(model, config, 'float16')
    update_weights(model, wrapper, 0)
    tiny.assert_same_weights(model.state_dict(), build_network('cuda').state_dict())
    assert not any(state.get('momentum_buffer') is not None for state in wrapper.optimizer.state.values())
