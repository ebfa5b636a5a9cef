"""Chooses the device that a command runs on."""

import torch
from mmengine.device import get_device

from mmcis.utils.errors import InputError


def select_device(device: str | None = None) -> str:
    """Return the checked `device`, or else the default. A CUDA index becomes the current device."""
    if device is None:
        # mmcis has never run on Apple's MPS, which mmengine would choose.
        return 'cpu' if get_device() == 'mps' else get_device()
    try:
        tensor = torch.zeros(1, device=device)
        tensor.item()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition('\n')[0]
        raise InputError(f"The device {device!r} cannot be used: {reason} Try 'cpu'.") from None
    if tensor.is_cuda:
        torch.cuda.set_device(tensor.device)
    return 'cpu' if tensor.is_cpu else str(device)
