"""Confidence intervals of AP, by a Bayesian bootstrap over images.

A plain bootstrap of a few images collapses: if every instance was missed, each replicate is 0. So the lower
bound adds a pseudo-image whose instances are all missed, and the upper bound one whose instances are all
detected first. Where AP is a proportion, this is exactly the Clopper-Pearson interval.
"""

from collections.abc import Sequence

import numpy as np

from mmcis.evaluation.average_precision import IOU_THRESHOLDS, RECALL_THRESHOLDS, unpack_matches

CONFIDENCE_LEVEL = 0.95
NUM_REPLICATES = 200


class ImageBootstrap:
    """Draws one set of image weights for all classes, so that a mean over classes keeps their correlation."""

    def __init__(self, num_images: int) -> None:
        self._generator = np.random.default_rng(0)
        self._image_weights = self._generator.standard_exponential((num_images, NUM_REPLICATES), np.float32)

    def resample_class(
        self, matches: Sequence[np.ndarray], image_inds: np.ndarray, gt_image_inds: Sequence[int]
    ) -> np.ndarray:
        """Return one class's AP replicates, as (len(matches), thresholds, lower and upper, replicates).

        Args:
            matches: (D, 2) arrays from `match_detections`, for the same detections by descending score.
            image_inds: (D,), the image of each detection.
            gt_image_inds: the image of each instance.
        """
        gt_weight = self._image_weights[gt_image_inds].sum(axis=0)
        pseudo_weight = self._generator.standard_exponential(NUM_REPLICATES, np.float32)
        pseudo_weight *= len(gt_image_inds) / len(set(gt_image_inds))
        rank_weights = _accumulate(np.add, self._image_weights[image_inds])
        replicates = np.empty((len(matches), len(IOU_THRESHOLDS), 2, NUM_REPLICATES))
        for match_index, threshold_index in np.ndindex(replicates.shape[:2]):
            correct, ignored = map(np.flatnonzero, unpack_matches(matches[match_index], threshold_index))
            true_positives = self._sum_prefixes(image_inds[correct])
            ignored_weights = self._sum_prefixes(image_inds[ignored])[np.searchsorted(ignored, correct)]
            detections = true_positives.copy()
            np.maximum(rank_weights[correct] - ignored_weights, true_positives[1:], out=detections[1:])
            total = gt_weight + pseudo_weight
            replicates[match_index, threshold_index] = (
                _integrate_precision(true_positives[1:], detections[1:], total),
                _integrate_precision(true_positives + pseudo_weight, detections + pseudo_weight, total),
            )
        return replicates

    def _sum_prefixes(self, image_inds: np.ndarray) -> np.ndarray:
        """Return the total weight of the first 0, 1, ..., len(image_inds) images."""
        sums = np.zeros((len(image_inds) + 1, NUM_REPLICATES), np.float32)
        np.cumsum(self._image_weights[image_inds], axis=0, out=sums[1:])
        return sums


def _accumulate(function: np.ufunc, values: np.ndarray) -> np.ndarray:
    return function.accumulate(values, axis=0, out=values)


def _integrate_precision(true_positives: np.ndarray, detections: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Return COCO's AP for each column of cumulative weights."""
    precision = _accumulate(np.maximum, (true_positives / detections)[::-1])[::-1]
    # The tolerance keeps a recall of 1 from rounding down.
    thresholds_reached = np.floor(true_positives * ((len(RECALL_THRESHOLDS) - 1) / total) + 1.001)
    new_thresholds = np.diff(thresholds_reached, axis=0, prepend=np.float32(0))
    return np.einsum('ij,ij->j', precision, new_thresholds) / len(RECALL_THRESHOLDS)


def compute_interval(estimate: float, class_replicates: Sequence[np.ndarray]) -> list[float]:
    """Return [lower, upper] for the mean AP `estimate`, from each class's (2, replicates) array."""
    lower, upper = np.mean(class_replicates, axis=0)
    tail = (1 - CONFIDENCE_LEVEL) / 2
    bounds = np.clip([np.quantile(lower, tail), np.quantile(upper, 1 - tail)], 0, 1).round(4).tolist()
    return [min(bounds[0], estimate), max(bounds[1], estimate)]
