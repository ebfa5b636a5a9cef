"""Derives seeds from the step, phase and iteration, so that a resumed run needs no saved random state."""

import hashlib
import random

import numpy as np
import torch


def derive_seed(*key: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(key).encode()).digest()[:4], 'little') >> 1


def set_derived_seed(*key: int | str) -> None:
    seed = derive_seed(*key)
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)
