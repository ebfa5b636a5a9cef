"""Gives each object to one detection: within a class, and between the predictors of different steps."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torchvision.ops import box_iou

from mmcis.models.adapters.resampling import crop_own_maps
from mmcis.models.task_modules.candidates import Candidates, LazyMasks, cat_candidates, relabel_candidates
from mmcis.structures.label_map import UNMAPPED

#: A mask that lies wholly inside a better one of its class loses this fraction of its score.
FRAGMENT_DECAY = 0.9
#: The raw score that is reported as 0.5, and the slope of the calibration in logits per logarithm.
CALIBRATION_CENTER, CALIBRATION_SLOPE = 0.2, 1.5
#: Two detections claim the same object if their masks' IoU is above this. Nested parts stay far below it.
CONFLICT_IOU_THR = 0.65
#: Masks are compared only if their boxes' IoU is above this.
MIN_BBOX_IOU = 0.3
MIN_WINNING_SCORE, MIN_CONTESTED_SCORE = 0.5, 0.3
#: A predictor without class statistics is overconfident on unseen classes, so its scores count less.
UNGATED_PRIORITY = 0.8


def suppress_fragments(scores: Tensor, labels: Tensor, masks: Tensor, rois: Tensor) -> Tensor:
    """Lower each score by the square of the fraction of its mask that a better one of its class covers.

    Args:
        masks: (n, size, size) of 0 and 1, each spanning its row of `rois`.
    """
    is_rival = (scores > scores[:, None]) & (labels == labels[:, None]) & (box_iou(rois, rois) > 0)
    weaker, stronger = is_rival.nonzero().unbind(1)
    origins, sizes = rois[stronger, :2].repeat(1, 2), (rois[stronger, 2:] - rois[stronger, :2]).repeat(1, 2)
    # The zero border keeps the crop from replicating the stronger mask beyond its RoI.
    size = masks.shape[-1]
    padded = functional.pad(masks[stronger], (1, 1, 1, 1))
    covering = crop_own_maps(padded, ((rois[weaker] - origins) / sizes * size + 1) / (size + 2), size)[:, 0]
    fractions = (covering * masks[weaker]).sum((1, 2)) / masks[weaker].sum((1, 2)).clamp(min=1)
    covered = torch.zeros_like(scores).scatter_reduce(0, weaker, fractions, 'amax')
    return scores * (1 - FRAGMENT_DECAY * covered.square())


def calibrate_scores(scores: Tensor) -> Tensor:
    """Map a product of several factors, which seldom exceeds 0.6, onto the usual range of scores."""
    return (CALIBRATION_SLOPE * (scores / CALIBRATION_CENTER).log()).sigmoid()


def resolve_conflicts(
    candidate_sets: Sequence[Candidates],
    score_thrs: Sequence[float | None],
    shape: tuple[int, int],
    overlaps: Collection[frozenset[int]],
    deferring_inds: Collection[int] = (),
) -> list[Candidates]:
    """Multiply by 1 - s the score of a detection whose object another predictor wins with the score s.

    Args:
        score_thrs: the threshold of each predictor that competes. The others have None, and never conflict
            with each other.
        shape: of the masks.
        overlaps: pairs of labels that may share an object.
        deferring_inds: predictors that rank below all others, and below the earlier ones among themselves.
    """
    thresholds = [threshold for threshold in score_thrs if threshold is not None]
    if not thresholds:
        return list(candidate_sets)
    bboxes, scores, labels = cat_candidates(candidate_sets)
    counts = [len(candidates.scores) for candidates in candidate_sets]
    predictor_inds = torch.repeat_interleave(labels.new_tensor(counts))
    competes = labels.new_tensor([threshold is not None for threshold in score_thrs]).bool()[predictor_inds]
    priorities = scores.where(competes, UNGATED_PRIORITY * scores)
    for index in deferring_inds:
        priorities = priorities.where(predictor_inds != index, scores - 1 - index)
    contested = ((scores > MIN_CONTESTED_SCORE) & (labels != UNMAPPED)).nonzero()[:, 0]
    contested = contested[priorities[contested].argsort(descending=True, stable=True)]
    is_pair = (
        (box_iou(bboxes[contested], bboxes[contested]) > MIN_BBOX_IOU)
        & (predictor_inds[contested] != predictor_inds[contested, None])
        & (competes[contested] | competes[contested, None])
    )
    new_scores, label_list = scores.tolist(), labels.tolist()
    # By falling priority, so that a detection that has lost its object wins no other.
    for winner, loser in contested[is_pair.triu(1).nonzero()].tolist():
        if (
            new_scores[winner] <= MIN_WINNING_SCORE
            or frozenset((label_list[winner], label_list[loser])) in overlaps
        ):
            continue
        first, second = LazyMasks(candidate_sets, [winner, loser], shape).to_tensor()
        if (first & second).count_nonzero() > CONFLICT_IOU_THR * (first | second).count_nonzero():
            new_scores[loser] *= 1 - new_scores[winner]
    rescored = scores.new_tensor(new_scores)
    labels = labels.masked_fill((competes | (rescored < scores)) & (rescored <= min(thresholds)), UNMAPPED)
    return relabel_candidates(candidate_sets, rescored, labels)
