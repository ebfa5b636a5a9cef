"""Loads two steps of one run, which every analysis takes."""

import os

from mmengine.config import Config

from mmcis.checkpoints import StepCheckpoint
from mmcis.checkpoints.averaging import build_later_detector
from mmcis.checkpoints.overrides import apply_model_overrides


def load_pair(
    earlier: str | os.PathLike, later: str | os.PathLike, cfg: Config | None = None
) -> tuple[StepCheckpoint, StepCheckpoint]:
    first, second = StepCheckpoint.load(earlier), StepCheckpoint.load(later)
    build_later_detector(first, second)
    return (apply_model_overrides(first, cfg), apply_model_overrides(second, cfg)) if cfg else (first, second)
