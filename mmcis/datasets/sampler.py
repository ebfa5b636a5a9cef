"""Selects the images of each training iteration."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, TypeVar

import numpy as np

if TYPE_CHECKING:
    from mmcis.datasets.step_dataset import StepDataset

T = TypeVar('T')


class StepBatchSampler:
    """Yields batches `start` to `iters` of (index, seed) pairs. Batch k does not depend on `start`.

    Each epoch is a new permutation. A batch has only landscape or only portrait images, which reduces
    padding; an incomplete batch is filled from the next epoch. The ranks shard each batch of
    `batch_size * world_size`, so together they get the samples of a single process.

    The images of a class that occurs in less than `oversample_thr` of the images are repeated as in mmdet's
    `ClassBalancedDataset`. Negative images are subsampled in each epoch to `dataset.negative_ratio`.
    """

    def __init__(
        self,
        dataset: 'StepDataset',
        *,
        batch_size: int,
        iters: int,
        start: int = 0,
        seed: int,
        rank: int = 0,
        world_size: int = 1,
        oversample_thr: float = 0.0,
    ) -> None:
        self.batch_size, self.iters, self.start = batch_size, iters, start
        self.seed, self.rank, self.world_size = seed, rank, world_size
        self._is_landscape = [dataset.is_landscape(index) for index in range(len(dataset))]
        self._repeat_factors = _compute_repeat_factors(dataset, oversample_thr or 0.0)

    def __len__(self) -> int:
        return max(self.iters - self.start, 0)

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for iteration, batch in zip(range(self.iters), self._iter_global_batches(), strict=False):
            if iteration >= self.start:
                yield batch[self.rank :: self.world_size]

    def _iter_global_batches(self) -> Iterator[list[tuple[int, int]]]:
        generator = np.random.default_rng(self.seed)
        num_images = len(self._is_landscape)
        buckets: dict[bool, list[tuple[int, int]]] = {True: [], False: []}
        while True:
            repeats = (self._repeat_factors + generator.random(num_images)).astype(int)
            order = generator.permutation(np.repeat(np.arange(num_images), repeats))
            seeds = generator.integers(2**32, size=len(order))
            for index, seed in zip(order.tolist(), seeds.tolist(), strict=True):
                batch = buckets[self._is_landscape[index]]
                batch.append((index, seed))
                if len(batch) == self.batch_size * self.world_size:
                    yield batch
                    buckets[self._is_landscape[index]] = []


def select_evenly(items: Sequence[T], max_count: int) -> Sequence[T]:
    """Return at most `max_count` evenly spaced items."""
    return items[:: math.ceil(len(items) / max_count) or 1]


def _compute_repeat_factors(dataset: 'StepDataset', oversample_thr: float) -> np.ndarray:
    """Return the expected number of occurrences of each image in an epoch."""
    images = dataset.annotations.images
    class_sets = [images[index].get_class_names() & dataset.learn for index in dataset.image_ids]
    is_positive = np.array([bool(names) for names in class_sets])
    image_counts = Counter(name for names in class_sets for name in names)
    rarest_counts = np.array([min(image_counts[name] for name in names) for names in class_sets if names])
    factors = np.ones(len(class_sets))
    factors[is_positive] = np.sqrt(oversample_thr * len(rarest_counts) / rarest_counts).clip(min=1)
    if num_negatives := len(class_sets) - len(rarest_counts):
        max_negatives = factors[is_positive].sum() * dataset.negative_ratio / (1 - dataset.negative_ratio)
        factors[~is_positive] = min(max_negatives / num_negatives, 1)
    return factors
