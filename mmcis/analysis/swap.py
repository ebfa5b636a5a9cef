"""An earlier step's feature extractor under a later step's head (Figure 2b of the Y-KD paper)."""

import os
from typing import Any

from mmengine.config import Config

from mmcis.analysis.pairs import load_pair
from mmcis.engine.testing import build_evaluator
from mmcis.utils.device import select_device


def swap_extractor(
    cfg: Config, earlier: str | os.PathLike, later: str | os.PathLike
) -> dict[str, dict[str, Any]]:
    """Evaluate the later head on all its classes, over each checkpoint's latest extractor alone."""
    pair = load_pair(earlier, later, cfg)
    evaluator = build_evaluator(cfg, pair[1])
    detector, records = pair[1].build(select_device(cfg.get('device'))), {}
    for checkpoint in pair:
        detector.use_extractor(checkpoint.state_dict)
        records[f'extractor of step {checkpoint.step}'] = evaluator.evaluate(detector)
    return records
