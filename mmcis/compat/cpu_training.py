"""Distributed setup and mixed precision without CUDA, which mmengine's own versions require."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from mmengine.dist import init_dist, is_distributed
from mmengine.optim import OptimWrapper
from torch import nn

from mmcis.utils.errors import InputError

#: The environment variables in which each launcher passes the rank and the world size.
LAUNCHER_VARIABLES = {
    'pytorch': ('RANK', 'WORLD_SIZE'),
    'slurm': ('SLURM_PROCID', 'SLURM_NTASKS'),
    'mpi': ('OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE'),
}


def join_process_group(launcher: str, dist_cfg: Mapping[str, Any], use_gpu: bool) -> None:
    if launcher == 'none' or is_distributed():
        return
    if launcher not in LAUNCHER_VARIABLES:
        raise InputError(f"`launcher` must be 'none' or one of {list(LAUNCHER_VARIABLES)}, not {launcher!r}.")
    try:
        if use_gpu:
            init_dist(launcher, **dist_cfg)
        else:
            _init_gloo(launcher, dist_cfg)
    except KeyError as error:
        raise InputError(
            f'--launcher {launcher} needs the variable {error}, which that launcher sets. Start the command '
            'through mim, tools/dist_train.sh or tools/slurm_train.sh.'
        ) from error


def _init_gloo(launcher: str, dist_cfg: Mapping[str, Any]) -> None:
    rank, world_size = (int(os.environ[name]) for name in LAUNCHER_VARIABLES[launcher])
    if launcher == 'slurm' and 'MASTER_ADDR' not in os.environ:
        command = ['scontrol', 'show', 'hostname', os.environ['SLURM_NODELIST']]
        os.environ['MASTER_ADDR'] = subprocess.check_output(command, text=True).split()[0]
    os.environ['MASTER_PORT'] = str(dist_cfg.get('port') or os.environ.get('MASTER_PORT', 29500))
    torch.distributed.init_process_group(
        'gloo',
        dist_cfg.get('init_method'),
        timedelta(seconds=dist_cfg.get('timeout') or 1800),
        world_size=world_size,
        rank=rank,
    )


def has_cpu_bfloat16() -> bool:
    return torch.backends.mkldnn.is_available() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def has_fused_optimizers(device: torch.device) -> bool:
    return torch.__version__ >= '2.6' and device.type in ('cpu', 'cuda')


class BFloat16OptimWrapper(OptimWrapper):
    """Runs the forward pass in bfloat16, which needs no loss scaling. `AmpOptimWrapper` requires a GPU."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        device_type = next(model.parameters()).device.type
        with super().optim_context(model), torch.autocast(device_type, torch.bfloat16):
            yield
