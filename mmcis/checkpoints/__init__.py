"""Reads and writes checkpoints, without ever running their code."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mmcis.checkpoints.source import read_source
    from mmcis.checkpoints.step import StepCheckpoint, load_detector

__all__ = ['StepCheckpoint', 'load_detector', 'read_source']


def __getattr__(name: str) -> Any:
    """These names import torch, which takes longer than all of `mmcis info` may."""
    if name not in __all__:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'{__name__}.{"source" if name == "read_source" else "step"}'), name)
