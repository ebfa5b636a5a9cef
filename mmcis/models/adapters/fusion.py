"""Averages the detections of the predictors that report the same class, as they do after an update."""

from collections.abc import Mapping, Sequence

import torch
from torchvision.ops import box_iou

from mmcis.models.task_modules.candidates import Candidates, cat_candidates, relabel_candidates
from mmcis.structures.label_map import UNMAPPED

#: Detections of different predictors are the same object if their boxes' IoU is above this.
MATCH_IOU_THR = 0.5
#: The number of training objects assumed for a predictor that has not counted them.
DEFAULT_INSTANCE_COUNT = 100
#: An update has at least this weight, so that an object that only it detects still passes usual thresholds.
MIN_UPDATE_WEIGHT = 0.4


def compute_fusion_weights(instance_counts: Sequence[float]) -> list[float]:
    """Weigh the predictors of one class, oldest first, by their numbers of training objects of it."""
    weights: list[float] = []
    for index, count in enumerate(instance_counts):
        weight = max(count / sum(instance_counts[: index + 1]), MIN_UPDATE_WEIGHT) if count else 0.0
        weights = [*(earlier * (1 - weight) for earlier in weights), weight]
    return weights


def fuse_candidates(
    candidate_sets: Sequence[Candidates], weights: Mapping[int, Sequence[float]]
) -> list[Candidates]:
    """Give each object the weighted mean of the predictors' scores, and the mask with the largest term.

    Args:
        weights: for each label that several predictors report, the weight of each of `candidate_sets`.
            A predictor that misses an object contributes a score of 0.
    """
    bboxes, scores, labels = cat_candidates(candidate_sets)
    scores, labels = scores.clone(), labels.clone()
    counts = [len(candidates.scores) for candidates in candidate_sets]
    set_inds = torch.repeat_interleave(labels.new_tensor(counts))
    for label, set_weights in weights.items():
        rows = (labels == label).nonzero()[:, 0]
        terms, order = (scores[rows] * scores.new_tensor(set_weights)[set_inds[rows]]).sort(
            descending=True, stable=True
        )
        rows = rows[order]
        is_match = (box_iou(bboxes[rows], bboxes[rows]) > MATCH_IOU_THR).triu(1)
        totals, sources = terms.tolist(), [{index} for index in set_inds[rows].tolist()]
        absorbed: set[int] = set()
        for stronger, weaker in is_match.nonzero().tolist():
            if absorbed.isdisjoint((stronger, weaker)) and sources[stronger].isdisjoint(sources[weaker]):
                totals[stronger] += totals[weaker]
                sources[stronger] |= sources[weaker]
                absorbed.add(weaker)
        scores[rows] = scores.new_tensor(totals)
        labels[rows[sorted(absorbed)]] = UNMAPPED
    return relabel_candidates(candidate_sets, scores, labels)
