"""A tiny model, dataset and schedule, for tests that train."""

import functools
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from mmdet.structures import DetDataSample
from mmdet.structures.mask import BitmapMasks
from mmengine.runner import get_priority
from mmengine.structures import InstanceData

from mmcis.config import load_config
from mmcis.datasets.shapes import write_shapes
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.runtime import get_method_hooks
from mmcis.models.builder import build_detector
from mmcis.registry import HOOKS
from mmcis.utils.config_tree import to_builtin

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / 'configs'
YKD = CONFIGS / 'ykd/ykd_shapes_2-2.py'
_TEMPORARY_DIRECTORIES = []


@functools.cache
def get_shapes_dataset(train=24, val=6):
    """A generated dataset, shared by the tests of this process. Copy it before changing it."""
    _TEMPORARY_DIRECTORIES.append(tempfile.TemporaryDirectory())
    return write_shapes(Path(_TEMPORARY_DIRECTORIES[-1].name, 'shapes'), train=train, val=val)


def get_cfg_options(data=None, max_iters=3, **overrides):
    """Overrides that point a config at `data` and limit its iterations. In `overrides`, `__` is a dot."""
    data = str(data or get_shapes_dataset())
    return {
        'train_dataloader.dataset.data_root': data,
        'val_dataloader.dataset.data_root': data,
        'scenario.max_iters': max_iters,
        'log_level': 'WARNING',
        **{key.replace('__', '.'): value for key, value in overrides.items()},
    }


def build_config(work_dir, path=YKD, **overrides):
    return load_config(path, get_cfg_options(**overrides), work_dir)


def train_scenario(work_dir, path=YKD, **overrides):
    runner = ScenarioRunner.from_cfg(build_config(work_dir, path, **overrides))
    runner.train()
    return runner


def get_cli_options(**overrides):
    return ['--cfg-options', *(f'{key}={value}' for key, value in get_cfg_options(**overrides).items())]


def run_tool(name, *arguments, **kwargs):
    command = [sys.executable, ROOT / f'tools/{name}.py', *arguments]
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **kwargs)


def build_model(path=YKD, steps=(('a', 'b'),), **overrides):
    """A config's model with random weights."""
    cfg = load_config(path, {key.replace('__', '.'): value for key, value in overrides.items()})
    torch.manual_seed(0)
    return build_detector({**to_builtin(cfg.model), 'steps': steps})


def perturb_weights(module, scale=0.02):
    """Move every trainable weight, as training would."""
    with torch.no_grad():
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.add_(
                    scale * parameter.abs().mean().clamp(min=0.05) * torch.randn_like(parameter) * 10
                )
    return module


class Increment:
    """Runs a config's hooks on a model, in place of the runner. Training an expert only perturbs it."""

    def __init__(self, detector, names, path=YKD, options=None):
        self.detector, self.new_classes, self.expert = detector, names, None
        detector.set_distiller(None)
        hooks = map(HOOKS.build, get_method_hooks(load_config(path, options)).values())
        self.hooks = sorted(hooks, key=lambda hook: get_priority(hook.priority))
        for hook in self.hooks:
            hook.check_compatibility(self)
        for hook in self.hooks:
            hook.before_increment(self)

    def train_phase(self, name, detector):
        self.expert = perturb_weights(detector)


def build_incremental_model(method, num_increments=1, **overrides):
    """Return the model of `method` in its last increment, with two classes a step and perturbed weights."""
    model = perturb_weights(build_model(**overrides))
    for step in range(num_increments):
        model = Increment(model, [f'c{step}', f'd{step}'], CONFIGS / f'_base_/methods/{method}.py').detector
        with model.offload_frozen_modules():
            perturb_weights(model)
    return model


def make_random_bboxes(count):
    return torch.empty(count, 2, 2).uniform_(-20, 110).sort(dim=1).values.flatten(1)


def make_batch(labels=((0, 1), (1,)), sizes=((96, 128), (90, 70)), seed=0):
    """Packed samples of noise, with an elliptic object for each label."""
    generator = np.random.default_rng(seed)
    inputs, samples = [], []
    for image_labels, (height, width) in zip(labels, sizes, strict=False):
        low = generator.uniform(0, 0.5, (len(image_labels), 2)) * (width, height)
        high = low + generator.uniform(0.25, 0.5, low.shape) * (width, height)
        pixels = np.stack(np.meshgrid(np.arange(width), np.arange(height)), -1)
        offsets = (pixels - ((low + high) / 2)[:, None, None]) / ((high - low) / 2)[:, None, None]
        sample = DetDataSample(
            metainfo=dict(
                img_shape=(height, width), ori_shape=(height * 2, width * 2), scale_factor=(0.5, 0.5)
            )
        )
        sample.gt_instances = InstanceData(
            bboxes=torch.tensor(np.hstack([low, high]), dtype=torch.float32),
            labels=torch.tensor(image_labels, dtype=torch.long),
            masks=BitmapMasks(((offsets**2).sum(-1) < 1).astype(np.uint8), height, width),
        )
        samples.append(sample)
        inputs.append(torch.from_numpy(generator.integers(0, 256, (3, height, width), dtype=np.uint8)))
    return dict(inputs=inputs, data_samples=samples)


def compute_losses(model, data):
    data = model.train().data_preprocessor(data, True)
    return model.loss(data['inputs'], data['data_samples'])


def predict_instances(model, data=None):
    with torch.no_grad():
        return [sample.pred_instances for sample in model.eval().test_step(data or make_batch())]


def load_state_dict(path):
    return torch.load(path, weights_only=True)['state_dict']


def assert_same_weights(first, second):
    assert first.keys() == second.keys()
    assert [name for name in first if not torch.equal(first[name], second[name])] == []


def assert_same_instances(actual, expected):
    """Equal to rounding, which may reorder near-equal scores and flip a pixel on a mask's edge."""
    assert len(actual) == len(expected) > 0
    rows = [
        torch.cat([instances.bboxes, instances.scores[:, None] * 100, instances.labels[:, None]], 1)
        for instances in (actual, expected)
    ]
    distance, matched_inds = torch.cdist(*rows, p=float('inf')).min(1)
    assert distance.max() < 0.02
    assert (actual.masks != expected.masks[matched_inds]).float().mean() < 1e-4
