"""Resolves mmengine's names for pretrained weights, and `hf://<repository>` for huggingface.co, to files."""

import os
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

import torch
from huggingface_hub import constants, hf_hub_download
from mmengine.runner import checkpoint as mmengine_checkpoint

from mmcis.utils.download import download_file


def fetch_weights_file(source: str) -> str:
    """Return the local path of `source`, after downloading it into its library's cache if necessary."""
    scheme, _, name = source.partition('://')
    if scheme == 'hf':
        # A timeout from the environment of over 2**31 ms overflows in the HTTP client's poll().
        constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 86_400)
        return hf_hub_download(name, 'model.safetensors')
    if scheme == 'torchvision':
        return fetch_weights_file(mmengine_checkpoint.get_torchvision_models()[name])
    if scheme in ('open-mmlab', 'openmmlab'):
        name = mmengine_checkpoint.get_deprecated_model_names().get(name, name)
        return fetch_weights_file(mmengine_checkpoint.get_external_models()[name])
    if scheme not in ('http', 'https'):
        return os.path.expanduser(source)
    # The path that mmengine uses, so that an existing cache works offline.
    path = Path(torch.hub.get_dir(), 'checkpoints', PurePosixPath(urlsplit(source).path).name)
    download_file(source, path)
    return str(path)
