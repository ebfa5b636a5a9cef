"""Per-class AP, and its mean, instance count and confidence interval over a group of classes."""

from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

import numpy as np

from mmcis.evaluation.intervals import compute_interval

#: Mask AP, mask AP50 and box AP, each with the keys of its group means and class values in a step's record.
AP_KEYS = {
    'segm': ('segm_mAP', 'per_class'),
    'segm_50': ('segm_mAP_50', 'per_class_50'),
    'bbox': ('bbox_mAP', 'per_class_bbox'),
}


def compute_mean(values: Iterable[float | None]) -> float | None:
    """Return the mean of the values that are not None, or None if there is none."""
    numbers = [value for value in values if value is not None]
    return fmean(numbers) if numbers else None


class ClassAP(NamedTuple):
    ap: float
    num_instances: int
    replicates: np.ndarray  #: (2, replicates), for the lower and the upper bound


class ClassMetrics(dict[str, ClassAP | None]):
    """One kind of AP by class name. A class without instances has None, and is excluded from every mean."""

    def compute_mean_ap(self, names: Iterable[str]) -> float | None:
        return compute_mean(metric.ap for metric in self._select_classes(names))

    def count_instances(self, names: Iterable[str]) -> int:
        return sum(metric.num_instances for metric in self._select_classes(names))

    def compute_interval(self, names: Iterable[str]) -> list[float] | None:
        metrics = self._select_classes(names)
        if not metrics:
            return None
        return compute_interval(
            fmean(metric.ap for metric in metrics), [metric.replicates for metric in metrics]
        )

    def _select_classes(self, names: Iterable[str]) -> list[ClassAP]:
        return [metric for name in names if (metric := self[name])]
