"""The checkpoint that `scenario.extend` starts from: mmcis's own or mmdet's, on disk or at a URL."""

import hashlib
import os
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import torch

from mmcis.checkpoints import storage
from mmcis.checkpoints.mmdet_import import import_checkpoint
from mmcis.checkpoints.step import StepCheckpoint, is_step_checkpoint
from mmcis.utils.download import download_file
from mmcis.utils.errors import InputError


def read_source(source: str | os.PathLike, mmdet_config: str | os.PathLike | None = None) -> StepCheckpoint:
    """Read a step checkpoint, or an mmdet checkpoint as step 0.

    Args:
        source: a path, or an http(s) URL.
        mmdet_config: the config of an mmdet checkpoint, as a path or as `mmdet::<directory>/<name>.py`.
    """
    source = str(source)
    if is_url(source):
        content, name = _load_url(source), PurePosixPath(urlsplit(source).path).name
    else:
        content, name = storage.load(os.path.expanduser(source), skip_objects=True), Path(source).name
    if not is_step_checkpoint(content):
        return import_checkpoint(content, origin=source, file_name=name, config_path=mmdet_config)
    if mmdet_config:
        raise InputError(
            f'{source} is a step checkpoint, which contains its config. Remove mmdet_config={mmdet_config}.'
        )
    return StepCheckpoint.from_content(content, source).remove_init_cfg()


def is_url(source: str) -> bool:
    return source.lower().startswith(('http://', 'https://'))


def _load_url(url: str) -> dict[str, Any]:
    # Named after the complete URL, since many end in `latest.pth`.
    path = Path(
        torch.hub.get_dir(), 'checkpoints', f'mmcis-{hashlib.sha256(url.encode()).hexdigest()[:24]}.pth'
    )
    download_file(url, path)
    try:
        return storage.load(path, skip_objects=True)
    except InputError as error:
        path.unlink(missing_ok=True)
        raise InputError(str(error).replace(str(path), url)) from error
