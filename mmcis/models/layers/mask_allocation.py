"""Allocates the zeroed masks that predictions are pasted into."""

import mmap

import numpy as np
import torch
from torch import Tensor

#: numpy requests huge pages, which are fast to scan in a photo but slow to allocate for a few small boxes.
_HUGE_PAGES_MIN_BYTES = 32 << 20


def allocate_masks(num_masks: int, height: int, width: int, device: torch.device) -> Tensor:
    """On a CPU the pages are committed only when written, whereas `torch.zeros` writes them all."""
    size = num_masks * height * width
    if device.type != 'cpu' or size == 0:
        return torch.zeros(num_masks, height, width, dtype=torch.bool, device=device)
    use_numpy = size >= _HUGE_PAGES_MIN_BYTES
    buffer = np.zeros(size, bool) if use_numpy else mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    return torch.frombuffer(buffer, dtype=torch.bool).view(num_masks, height, width)
