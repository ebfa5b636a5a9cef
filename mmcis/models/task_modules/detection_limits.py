"""Overrides the thresholds and caps in a detector's `test_cfg`s, whichever heads it has."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from enum import Enum, auto
from typing import Any

from torch import nn

from mmcis.utils.config_tree import iter_nested_dicts

#: SOLO computes a mask for every candidate above its threshold before any cap, which near 0 takes 80 GB.
MIN_CANDIDATE_THR = 0.05


class _Role(Enum):
    SCORE_THR = auto()
    CANDIDATE_THR = auto()
    #: A cap after the threshold.
    DETECTIONS = auto()
    #: A cap before the last NMS.
    PROPOSALS = auto()
    #: The number of (query, class) pairs that a head without a threshold or NMS returns.
    TOP_K = auto()


def _find_settings(detector: nn.Module) -> Iterator[tuple[dict[str, Any], str, _Role]]:
    """Yield each config, a key in it, and the key's role."""
    test_cfgs = [getattr(module, 'test_cfg', None) for module in detector.modules()]
    for cfg in {id(cfg): cfg for _, cfg in iter_nested_dicts(test_cfgs)}.values():
        cap_role = _Role.DETECTIONS
        if 'score_thr' not in cfg:
            cap_role = _Role.PROPOSALS if 'nms' in cfg or 'nms_pre' in cfg else _Role.TOP_K
        roles = {
            'score_thr': _Role.CANDIDATE_THR if 'filter_thr' in cfg else _Role.SCORE_THR,
            'filter_thr': _Role.SCORE_THR,
            'max_per_img': cap_role,
            'max_per_image': cap_role,
            'nms_pre': _Role.PROPOSALS,
            'top_k': _Role.PROPOSALS,
        }
        yield from ((cfg, key, role) for key, role in roles.items() if key in cfg)


def _get_lowest_limit(detector: nn.Module, *roles: _Role) -> int:
    limits = [cfg[key] for cfg, key, role in _find_settings(detector) if role in roles]
    return min((limit for limit in limits if limit > 0), default=0)


def get_proposal_limit(detector: nn.Module) -> int:
    """Return the lowest cap on the boxes that a head considers before its last NMS, or 0."""
    return _get_lowest_limit(detector, _Role.PROPOSALS)


def get_detection_limit(detector: nn.Module) -> int:
    """Return the cap on an image's detections, or 0."""
    return _get_lowest_limit(detector, _Role.DETECTIONS, _Role.TOP_K)


def get_top_k(detector: nn.Module, num_classes: int) -> tuple[int, int]:
    """Return how many (query, class) pairs a query-based head returns, and how many it can return.

    mmdet's QueryInst fails unless its k equals its number of proposals, so it has no `num_queries` to count.
    """
    num_queries = max(vars(module).get('num_queries', 0) for module in detector.modules())
    return _get_lowest_limit(detector, _Role.TOP_K), num_queries * num_classes


def override_top_k(detector: nn.Module, top_k: int) -> AbstractContextManager[None]:
    return _override_settings(detector, {_Role.TOP_K: lambda _: top_k})


def override_test_limits(
    detector: nn.Module, *, score_thr: float, max_detections: int, proposal_scale: float = 1
) -> AbstractContextManager[None]:
    return _override_settings(
        detector,
        {
            _Role.SCORE_THR: lambda _: score_thr,
            _Role.CANDIDATE_THR: lambda value: max(score_thr, min(value, MIN_CANDIDATE_THR)),
            _Role.DETECTIONS: lambda _: max_detections,
            _Role.PROPOSALS: lambda value: max(round(value * proposal_scale), 1) if value > 0 else value,
        },
    )


@contextmanager
def _override_settings(detector: nn.Module, updates: dict[_Role, Callable[[Any], Any]]) -> Iterator[None]:
    originals = [(cfg, key, role, cfg[key]) for cfg, key, role in _find_settings(detector) if role in updates]
    try:
        for cfg, key, role, value in originals:
            cfg[key] = updates[role](value)
        yield
    finally:
        for cfg, key, _, value in originals:
            cfg[key] = value
