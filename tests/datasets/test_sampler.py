from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmcis.datasets.sampler import StepBatchSampler
from mmcis.datasets.step_dataset import StepDataset
from mmcis.structures.annotations import Annotations, ImageRecord, Instance


def build_dataset(landscape_flags, num_negatives=0, negative_ratio=0.0):
    images = [
        ImageRecord(0, '', 9, 9 if flag else 8, [Instance('a', [], (9, 9))]) for flag in landscape_flags
    ]
    images += [ImageRecord(0, '', 9, 9) for _ in range(num_negatives)]
    annotations = Annotations(images, ('a',))
    return StepDataset(annotations, classes=['a'], learn=['a'], pipeline=[], negative_ratio=negative_ratio)


DATASETS = st.lists(st.booleans(), min_size=1, max_size=12).map(build_dataset)


@given(DATASETS, st.integers(1, 4), st.integers(0, 30))
def test_resumed_sampler_yields_same_batches(dataset, size, start):
    all_batches = list(StepBatchSampler(dataset, batch_size=size, iters=30, seed=1))
    resumed = StepBatchSampler(dataset, batch_size=size, iters=30, start=start, seed=1)
    assert list(resumed) == all_batches[start:]
    assert len(resumed) == 30 - start


@given(DATASETS, st.integers(1, 4))
def test_batches_are_full_and_of_one_orientation(dataset, size):
    batches = list(StepBatchSampler(dataset, batch_size=size, iters=60, seed=0))
    assert all(
        len(batch) == size and len({dataset.is_landscape(i) for i, _ in batch}) == 1 for batch in batches
    )
    counts = Counter(index for batch in batches for index, _ in batch)
    assert len(counts) == len(dataset)
    assert max(counts.values()) - min(counts.values()) <= size
    assert len({seed for batch in batches for _, seed in batch}) == 60 * size


@given(DATASETS)
def test_ranks_shard_batches_of_one_process(dataset):
    all_batches = StepBatchSampler(dataset, batch_size=4, iters=9, seed=3)
    ranks = [StepBatchSampler(dataset, batch_size=2, iters=9, seed=3, rank=r, world_size=2) for r in (0, 1)]
    assert [sorted(a + b) for a, b in zip(*ranks, strict=True)] == list(map(sorted, all_batches))


def test_order_depends_on_epoch_and_seed():
    orders = set()
    for seed in (0, 1):
        batches = StepBatchSampler(build_dataset([True] * 12), batch_size=12, iters=2, seed=seed)
        orders.update(tuple(index for index, _ in batch) for batch in batches)
    assert len(orders) == 4


def test_rare_class_is_repeated_by_square_root_rule():
    contents = [['rare'], ['common', 'not learned'], *[['common']] * 14]
    images = [
        ImageRecord(n, '', 9, 9, [Instance(name, [], (9, 9)) for name in names])
        for n, names in enumerate(contents)
    ]
    learn = ('rare', 'common')
    dataset = StepDataset(Annotations(images, learn), classes=learn, learn=learn, pipeline=[])
    (epoch,) = StepBatchSampler(dataset, batch_size=18, iters=1, seed=0, oversample_thr=9 / 16)
    assert sorted(index for index, _ in epoch) == [0, 0, *range(16)]


@given(st.integers(1, 10), st.integers(1, 40), st.sampled_from([0.0, 0.1, 0.5]))
def test_negative_images_are_limited_to_negative_ratio(num_positives, num_negatives, ratio):
    dataset = build_dataset([True] * num_positives, num_negatives, ratio)
    (batch,) = StepBatchSampler(dataset, batch_size=4000, iters=1, seed=0)
    negatives = [
        index for index, _ in batch if dataset.annotations.images[dataset.image_ids[index]].is_negative
    ]
    expected_ratio = min(ratio, num_negatives / (num_positives + num_negatives))
    assert len(negatives) / 4000 == pytest.approx(expected_ratio, abs=0.02)
    assert len(set(negatives)) == (num_negatives if ratio else 0)
