"""mmdet's `RandomSampler` and `PseudoSampler` for a whole batch at once, with no host synchronization."""

from typing import NamedTuple

import torch
from mmdet.models.task_modules import RandomSampler
from torch import Tensor

from mmcis.models.task_modules.assignment import BACKGROUND


class SamplingResult(NamedTuple):
    """Each field is (images, samples). A sample that is neither positive nor negative has no weight."""

    #: The index of each sample's object. It is meaningful where `pos_mask` is set.
    gt_inds: Tensor
    pos_mask: Tensor
    neg_mask: Tensor


def sample_all(assigned_gt_inds: Tensor, gt_labels: Tensor) -> SamplingResult:
    """Take every prior. One on an object that the predictor does not learn is ignored."""
    gt_inds = assigned_gt_inds.clamp(min=0)
    pos_mask = (assigned_gt_inds >= 0) & (gt_labels.gather(1, gt_inds) >= 0)
    return SamplingResult(gt_inds, pos_mask, assigned_gt_inds == BACKGROUND)


def random_sample(
    assigned_gt_inds: Tensor, gt_labels: Tensor, sampler: RandomSampler
) -> tuple[Tensor, SamplingResult]:
    """Sample positives up to `sampler.pos_fraction`, then negatives. Return the priors' indices too."""
    gt_inds, pos_mask, neg_mask = sample_all(assigned_gt_inds, gt_labels)
    num_samples = min(sampler.num, gt_inds.shape[1])
    max_positives = min(int(sampler.num * sampler.pos_fraction), num_samples)
    random_keys = torch.rand(gt_inds.shape, device=gt_inds.device)
    pos_inds = (random_keys + pos_mask).topk(max_positives, sorted=False).indices
    pos_mask &= torch.zeros_like(pos_mask).scatter_(1, pos_inds, True)
    prior_inds = (random_keys + neg_mask + 2 * pos_mask).topk(num_samples, sorted=False).indices
    return prior_inds, SamplingResult(
        *(field.gather(1, prior_inds) for field in (gt_inds, pos_mask, neg_mask))
    )
