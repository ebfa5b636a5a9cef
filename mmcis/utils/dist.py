"""Synchronizes the processes of a distributed run."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from mmengine.config import Config
from mmengine.dist import barrier, broadcast_object_list, is_distributed, is_main_process

from mmcis.compat.cpu_training import join_process_group
from mmcis.utils.device import select_device
from mmcis.utils.errors import InputError

T = TypeVar('T')


def init_distributed(cfg: Config) -> None:
    launcher, device = cfg.get('launcher', 'none'), cfg.get('device')
    if launcher != 'none' and ':' in str(device):
        raise InputError(
            f'--launcher {launcher} gives each process its own GPU, so --device cannot be {device}.'
        )
    use_gpu = select_device(device) == 'cuda'
    join_process_group(launcher, (cfg.get('env_cfg') or {}).get('dist_cfg', {}), use_gpu)


def shutdown_distributed() -> None:
    """Call it only on success: after a failure, the barrier would block on ranks that have exited."""
    if is_distributed():
        barrier()
        torch.distributed.destroy_process_group()


def run_on_rank_zero(action: Callable[..., T], *args: Any) -> T:
    """Run `action` on rank 0 alone. Every rank waits, and gets its result or its exception.

    Use it to write files and to test for them: a network file system may show each node a different state.
    """
    if not is_distributed():
        return action(*args)
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = action(*args)
        except (InputError, OSError) as error:
            outcome[1] = error
    broadcast_object_list(outcome)
    if outcome[1]:
        raise outcome[1]
    return outcome[0]
