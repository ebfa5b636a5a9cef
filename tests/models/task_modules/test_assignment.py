from unittest import mock

import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmdet.models.task_modules import MaxIoUAssigner, RandomSampler
from mmengine.structures import InstanceData

from mmcis.models.task_modules import assignment
from mmcis.models.task_modules.assignment import BACKGROUND, IGNORED, assign_priors
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.models.task_modules.sampling import random_sample
from mmcis.structures.label_map import LabelMap

SAMPLER = RandomSampler(num=16, pos_fraction=0.25)


def make_samples(bboxes):
    samples = tiny.make_batch([[0] * len(boxes) for boxes in bboxes], [(8, 8)] * len(bboxes))['data_samples']
    for sample, boxes in zip(samples, bboxes, strict=True):
        sample.gt_instances.bboxes = boxes
        sample.set_metainfo(dict(batch_input_shape=(8, 8)))
    return samples


def make_gt(samples):
    return GroundTruthBatch(samples, LabelMap.from_cfg([['a']]), ['a'])


@given(
    st.integers(0, 10**6),
    st.lists(st.integers(0, 5), min_size=1, max_size=3),
    st.fixed_dictionaries(
        dict(
            match_low_quality=st.booleans(),
            gt_max_assign_all=st.booleans(),
            min_pos_iou=st.sampled_from([0, 0.1]),
        )
    ),
    st.sampled_from([1, 100, 10**6]),
)
def test_assignment_equals_max_iou_assigner_at_any_chunk_size(seed, object_counts, options, max_elements):
    torch.manual_seed(seed)
    assigner = MaxIoUAssigner(pos_iou_thr=0.4, neg_iou_thr=0.2, **options)
    # Multiples of ten make ties.
    samples = make_samples([tiny.make_random_bboxes(count).round(decimals=-1) for count in object_counts])
    priors = tiny.make_random_bboxes(40 * len(samples)).round(decimals=-1).view(-1, 40, 4)
    with mock.patch.object(assignment, 'MAX_IOU_ELEMENTS', max_elements):
        assigned_gt_inds = assign_priors(priors, make_gt(samples), assigner)
    for actual, image_priors, sample in zip(assigned_gt_inds, priors, samples, strict=True):
        expected = assigner.assign(InstanceData(priors=image_priors), sample.gt_instances).gt_inds - 1
        assert actual.tolist() == expected.tolist()


def test_priors_on_an_ignored_region_are_not_background():
    samples = make_samples([torch.tensor([[0.0, 0, 10, 10]])] * 2)
    samples[0].ignored_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, 50, 50]]))
    priors = [
        [0, 0, 10, 10],  # the object, which lies in the region
        [20, 20, 25, 25],  # inside
        [0, 0, 75, 75],  # mostly outside, with an IoU of 0.44
        [46, 0, 56, 10],  # 40% inside
        [60, 60, 70, 70],
    ]
    actual = assign_priors(torch.tensor([priors]).float(), make_gt(samples), MaxIoUAssigner(0.7, 0.3))
    assert actual.tolist() == [[0, IGNORED, IGNORED, BACKGROUND, BACKGROUND], [0, *[BACKGROUND] * 4]]


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 30))
def test_sample_counts_equal_random_samplers(num_pos, num_neg, num_ignored):
    assigned = torch.tensor([[0] * num_pos + [BACKGROUND] * num_neg + [IGNORED] * num_ignored])
    indices, samples = random_sample(assigned, torch.tensor([[0]]), SAMPLER)
    assert samples.pos_mask.sum() == min(num_pos, 4)
    assert samples.neg_mask.sum() == min(num_neg, 16 - min(num_pos, 4))
    assert len(indices.unique()) == indices.numel()
    assert (assigned.gather(1, indices)[samples.pos_mask] == 0).all()
    assert (assigned.gather(1, indices)[samples.neg_mask] == BACKGROUND).all()


def test_sampling_is_uniform():
    torch.manual_seed(0)
    assigned = torch.tensor([[0] * 8 + [BACKGROUND] * 24]).expand(2000, -1)
    indices, _ = random_sample(assigned, torch.zeros(2000, 1, dtype=torch.long), SAMPLER)
    torch.testing.assert_close(indices.flatten().bincount() / 2000, torch.full((32,), 0.5), atol=0.05, rtol=0)
