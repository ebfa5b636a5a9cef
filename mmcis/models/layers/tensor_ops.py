"""Small tensor helpers that avoid a copy."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor


@lru_cache(maxsize=4096)
def get_constant(values: tuple[Any, ...], device: torch.device) -> Tensor:
    """Return `values` as a tensor that is copied to `device` only once. Callers must not modify it."""
    # Training may reuse a tensor that inference cached.
    with torch.inference_mode(False):
        return torch.tensor(values, device=device)


def cat_tensors(tensors: Sequence[Tensor]) -> Tensor:
    """`torch.cat`, which returns a single tensor without copying it."""
    return torch.cat(tuple(tensors)) if len(tensors) > 1 else tensors[0]


def are_weights_equal(first: Mapping[str, Tensor], second: Mapping[str, Tensor]) -> bool:
    """Compare two state dicts, which may be on different devices."""
    return first.keys() == second.keys() and all(
        first[name].cpu().equal(second[name].cpu()) for name in first
    )
