"""COCO's average precision, from IoUs: matching within an image, then the curve over all images.

A match result is a bit mask with one bit per IoU threshold, so that all ten are matched in one pass.
"""

import numpy as np

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
RECALL_THRESHOLDS = np.linspace(0, 1, 101)
MAX_DETECTIONS = 100  # per image and class


def match_detections(
    ious: np.ndarray, gt_ignored: np.ndarray, ignore_unmatched: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Match one image's detections to its instances, greedily, as pycocotools does.

    Args:
        ious: (D, G), with the detections by descending score, and 0 where the classes differ.
        gt_ignored: (G,) bool. An ignored region matches any number of detections that match nothing else.
        ignore_unmatched: (D,) bool. These detections are ignored, not false, where they match nothing.

    Returns:
        (D, 2) bit masks: the thresholds at which each detection is correct, and those at which it is ignored.
        (D,): the instance that each detection matches at the first threshold, or -1.
    """
    rows, columns = np.nonzero(ious >= IOU_THRESHOLDS[0])
    overlaps = ious[rows, columns]
    # Of two instances with the same IoU, pycocotools takes the later.
    order = np.lexsort((-columns, -overlaps, gt_ignored[columns], rows))
    threshold_bits = (1 << np.searchsorted(IOU_THRESHOLDS, overlaps[order], side='right')) - 1
    correct, ignored, gt_matched = [0] * len(ious), [0] * len(ious), [0] * len(gt_ignored)
    matched_gt_inds = np.full(len(ious), -1)
    for row, column, bits in zip(
        rows[order].tolist(), columns[order].tolist(), threshold_bits.tolist(), strict=True
    ):
        bits &= ~correct[row] & ~gt_matched[column]
        if gt_ignored[column]:
            ignored[row] |= bits
        else:
            correct[row] |= bits
            gt_matched[column] |= bits
            if bits & 1:
                matched_gt_inds[row] = column
    matches = np.array([correct, ignored], dtype=np.uint16).T
    matches[ignore_unmatched, 1] = ~matches[ignore_unmatched, 0]
    return matches, matched_gt_inds


def unpack_matches(matches: np.ndarray, threshold_index: int) -> np.ndarray:
    """Return the (2, D) flags `correct` and `ignored` at one IoU threshold."""
    return (matches >> threshold_index & 1).astype(bool).T


def compute_average_precision(matches: np.ndarray, num_instances: int) -> np.ndarray:
    """Return one class's AP at each IoU threshold, from its (D, 2) matches by descending score."""
    aps = np.zeros(len(IOU_THRESHOLDS))
    for threshold_index in range(len(aps)):
        correct, ignored = unpack_matches(matches, threshold_index)
        # Precision peaks, and recall increases, only at a correct detection.
        ranks = np.flatnonzero(correct[~ignored]) + 1
        true_positives = np.arange(1, len(ranks) + 1)
        precision = np.maximum.accumulate((true_positives / ranks)[::-1])[::-1]
        aps[threshold_index] = np.append(precision, 0)[
            np.searchsorted(true_positives / num_instances, RECALL_THRESHOLDS)
        ].mean()
    return aps
