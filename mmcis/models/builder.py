"""Builds a detector from its config."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import ConfigDict
from mmengine.registry import DefaultScope

from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.registry import MODELS


def build_detector(model_cfg: Mapping[str, Any]) -> BaseIncrementalDetector:
    with DefaultScope.overwrite_default_scope('mmcis'):
        return MODELS.build(ConfigDict(model_cfg))
