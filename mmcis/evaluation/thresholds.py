"""The score threshold of each class: fitting it to validation detections, and looking it up. No torch."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

DEFAULT_SCORE_THR = 0.3
#: Most models' `test_cfg` discards scores below the first, so evaluation cannot test a lower threshold.
CANDIDATE_THRS = np.arange(5, 100) / 100
#: The number of validation instances from which the threshold with the best F1 is used unchanged.
MIN_RELIABLE_INSTANCES = 20
#: With fewer, the result is a weighted mean in which the default counts as this many instances.
DEFAULT_THR_WEIGHT = 2


class BestF1(NamedTuple):
    f1: float
    score_thr: float


def find_best_f1(scores: np.ndarray, correct: np.ndarray, num_instances: int) -> BestF1 | None:
    """Return the best F1 of one class's detections, or None if no threshold keeps a correct one."""
    kept = np.searchsorted(CANDIDATE_THRS, scores)  # A detection passes this many of the thresholds.
    true_positives, detections = (
        np.bincount(counts, minlength=len(CANDIDATE_THRS) + 1)[::-1].cumsum()[::-1][1:]
        for counts in (kept[correct], kept)
    )
    f1 = 2 * true_positives / (num_instances + detections)
    if not f1.any():
        return None
    # The middle of equally good thresholds has the widest margin to the nearest scores.
    best_inds = np.flatnonzero(f1 == f1.max())
    return BestF1(float(f1.max()), float(CANDIDATE_THRS[best_inds[len(best_inds) // 2]]))


def select_score_thr(best: BestF1 | None, num_instances: int, earlier_thr: float | None) -> float | None:
    """Return the threshold to store for a class, or None if nothing is known about it.

    Passing the result as `earlier_thr` returns it again, so evaluating a step twice changes nothing.
    """
    is_reliable = num_instances >= MIN_RELIABLE_INSTANCES
    if best is None or (not is_reliable and earlier_thr is not None):
        return earlier_thr
    # A fit to a few instances follows their individual scores, so it is shrunk toward the default.
    weight = 1 if is_reliable else num_instances / (num_instances + DEFAULT_THR_WEIGHT)
    return round(DEFAULT_SCORE_THR + weight * (best.score_thr - DEFAULT_SCORE_THR), 2)


def resolve_score_thrs(
    classes: Sequence[str], score_thrs: Mapping[str, float]
) -> tuple[list[float], list[str]]:
    """Return the threshold of each label, and the classes that have none and get `DEFAULT_SCORE_THR`."""
    return (
        [score_thrs.get(name, DEFAULT_SCORE_THR) for name in classes],
        [name for name in classes if name not in score_thrs],
    )
