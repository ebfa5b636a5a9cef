"""A tiny random encoder, and `retain` models and runs that use it."""

import functools
import tempfile
from pathlib import Path

import tiny
import torch
from safetensors.torch import save_file

from mmcis.models import DINOv2Encoder, RetainDetector

ENCODER_CFG = dict(embed_dim=16, depth=2, patch_size=7, pretrain_grid_size=4, out_indices=[0, 1])
#: It has learned four of the six shapes.
BASE_CHECKPOINT = tiny.ROOT / 'tests/fixtures/format_1/mask_rcnn.pth'
_DIRECTORY = tempfile.TemporaryDirectory()


@functools.cache
def get_encoder_file(seed=0):
    generator = torch.Generator().manual_seed(seed)
    weights = {
        name: torch.randn(tensor.shape, generator=generator) * 0.1 + ('norm' in name and 'weight' in name)
        for name, tensor in DINOv2Encoder(**ENCODER_CFG).transformer.state_dict().items()
    }
    path = Path(_DIRECTORY.name, f'encoder_{seed}.safetensors')
    save_file(weights, path)
    return str(path)


def build_model(num_adapters=1, use_encoder=True, base=None, **adapter_options):
    """Return a base of the classes 0 and 1, with two more classes in each adapter."""
    model = RetainDetector(base or tiny.build_model())
    if use_encoder:
        model.add_encoder(dict(type='DINOv2Encoder', **ENCODER_CFG))
    for step in range(num_adapters):
        adapter_cfg = dict(type='DenseAdapter', use_encoder=use_encoder, **adapter_options)
        model.add_adapter([f'c{step}', f'd{step}'], adapter_cfg)
    return model
