"""Reads an encoder's pretrained weights from the Hugging Face hub or a local file."""

import os

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from mmcis.checkpoints import storage
from mmcis.compat.hub import fetch_weights_file
from mmcis.utils.errors import InputError

HUB_SCHEME = 'hf://'


def load_encoder_weights(source: str) -> dict[str, Tensor]:
    """Load `hf://<repository>`, a safetensors file or a PyTorch state dict."""
    path = _download(source) if source.startswith(HUB_SCHEME) else os.path.expanduser(source)
    if not os.path.isfile(path):
        raise InputError(f'encoder={source} is neither an existing file nor {HUB_SCHEME}<repository>.')
    try:
        weights = load_file(path) if path.endswith('.safetensors') else storage.load(path)
    except (OSError, SafetensorError) as error:
        raise InputError(f'encoder={source} cannot be read: {error}') from error
    return {name: value.float() for name, value in weights.items() if isinstance(value, Tensor)}


def _download(source: str) -> str:
    try:
        return fetch_weights_file(source)
    # The type of a network error depends on the HTTP library of huggingface_hub's version.
    except Exception as error:
        raise InputError(
            f'encoder={source} cannot be downloaded from huggingface.co ({type(error).__name__}). Pass '
            '--encoder FILE with a copy of its weights, or --encoder none, which needs no download. In a '
            'config, the key is `method.growth.encoder`.'
        ) from error
