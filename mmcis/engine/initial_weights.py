"""Initializes a new model, and never leaves random weights where pretrained ones were configured."""

import os
from collections.abc import Iterator
from tempfile import TemporaryDirectory
from typing import Any

import torch
from mmengine.model import BaseModule, PretrainedInit
from safetensors.torch import load_file
from torch import Tensor, nn

from mmcis.checkpoints import storage
from mmcis.compat.hub import fetch_weights_file
from mmcis.utils.errors import InputError
from mmcis.utils.logging import suppress_logging


def initialize_weights(model: BaseModule) -> None:
    """Run `model.init_weights()` on tensor-only copies of its pretrained files.

    mmengine passes a file to `torch.load`, which can run code in it.
    """
    pretrained = load_pretrained_weights(model)
    sources = [init_cfg['checkpoint'] for init_cfg, _ in pretrained]
    with TemporaryDirectory() as directory:
        try:
            for index, (init_cfg, weights) in enumerate(pretrained):
                init_cfg['checkpoint'] = os.path.join(directory, f'{index}.pth')
                torch.save(weights, init_cfg['checkpoint'])
            # mmengine warns about every unused weight, and the missing ones have been checked.
            with suppress_logging():
                model.init_weights()
        finally:
            for (init_cfg, _), source in zip(pretrained, sources, strict=True):
                init_cfg['checkpoint'] = source


def load_pretrained_weights(model: nn.Module) -> list[tuple[dict[str, Any], dict[str, Tensor]]]:
    """Return each `Pretrained` init_cfg in `model` with its tensors, which are checked against its module."""
    pretrained = []
    for name, module, init_cfg in _iter_pretrained_modules(model):
        weights = _read_weights(str(init_cfg['checkpoint']), name)
        prefix = f'{init_cfg["prefix"].rstrip(".")}.' if init_cfg.get('prefix') else ''
        missing_keys = [
            key
            for key, parameter in module.named_parameters()
            # Deformable convolutions add offsets that ImageNet weights never have.
            if 'conv_offset' not in key
            and getattr(weights.get(prefix + key), 'shape', None) != parameter.shape
        ]
        if missing_keys:
            raise InputError(
                f'The pretrained weights {init_cfg["checkpoint"]} do not fit `model.{name}`: they lack '
                f'{len(missing_keys)} of its parameters, such as {missing_keys[0]}.'
            )
        pretrained.append((init_cfg, weights))
    return pretrained


def _iter_pretrained_modules(model: nn.Module) -> Iterator[tuple[str, nn.Module, dict[str, Any]]]:
    for name, module in model.named_modules():
        init_cfgs = getattr(module, 'init_cfg', None)
        for init_cfg in init_cfgs if isinstance(init_cfgs, list) else [init_cfgs]:
            if isinstance(init_cfg, dict) and init_cfg.get('type') in ('Pretrained', PretrainedInit):
                yield name, module, init_cfg


def _read_weights(source: str, module_name: str) -> dict[str, Tensor]:
    content: Any
    try:
        path = fetch_weights_file(source)
        content = load_file(path) if path.endswith('.safetensors') else storage.load(path, skip_objects=True)
    # huggingface_hub, urllib and safetensors have no common exception class.
    except Exception as error:
        raise InputError(
            f'Cannot load the pretrained weights {source}: {error}\nOn a machine with no network, download '
            f'the file elsewhere and pass --cfg-options model.{module_name}.init_cfg.checkpoint=PATH '
            '(.safetensors or .pth). For hf:// weights, a Hugging Face cache in $HF_HOME works too.'
        ) from error
    return {
        key.removeprefix('module.'): value
        for key, value in content.get('state_dict', content).items()
        if isinstance(value, Tensor)
    }
