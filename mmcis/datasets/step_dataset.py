"""One step's view of a dataset: its images, with only the labels that the step may use."""

import pickle
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
from mmcv.transforms import Compose
from torch.utils.data import Dataset, get_worker_info

from mmcis.datasets.bit_depth import Pipeline
from mmcis.datasets.compact_masks import CompactMasks
from mmcis.datasets.pipeline import (
    DETERMINISTIC_TRANSFORMS,
    allow_negative_crops,
    build_pipeline,
    seed_transforms,
)
from mmcis.structures.annotations import Annotations
from mmcis.utils.errors import InputError

CACHE_BYTES = 512 * 2**20
MAX_REFETCH = 1000


class StepDataset(Dataset):
    """mmdet's packed samples. A label is an index into `classes`, and `img_id` into `annotations.images`.

    A training sample has `gt_instances`, none with an empty mask, `ignored_instances`, and the metainfo
    `ignored_labels`: the labels that may have unlabeled objects anywhere in the image.

    The output of the transforms before the first random one is cached, up to `CACHE_BYTES` for all of a
    loader's workers together.

    Args:
        learn: serve the images that contain one of these classes. With None, serve all, without labels.
        also_labeled: further classes whose instances those images keep.
        negative_ratio: if positive, also serve the images without annotations. `StepBatchSampler` limits
            them to this fraction of the samples.
    """

    def __init__(
        self,
        annotations: Annotations,
        *,
        classes: Sequence[str],
        learn: Sequence[str] | None = None,
        also_labeled: Sequence[str] = (),
        pipeline: Pipeline,
        negative_ratio: float = 0.0,
    ) -> None:
        if type(negative_ratio) not in (int, float) or not 0 <= negative_ratio < 1:
            raise InputError(f'train_dataloader.negative_ratio={negative_ratio!r} must be in [0, 1).')
        self.annotations, self.negative_ratio = annotations, negative_ratio
        self.metainfo = {'classes': tuple(classes)}
        self._training = learn is not None
        self.learn = frozenset(learn or ())
        labels = {name: label for label, name in enumerate(classes)}
        self._labels = {} if learn is None else {name: labels[name] for name in (*learn, *also_labeled)}
        self.image_ids = [
            index
            for index, image in enumerate(annotations.images)
            if learn is None or not image.get_class_names().isdisjoint(learn)
        ]
        if not self.image_ids:
            raise InputError(f'{annotations.source} has no instance of any of {list(learn or classes)}.')
        if self._training and negative_ratio:
            self.image_ids += [index for index, image in enumerate(annotations.images) if image.is_negative]
        transforms = build_pipeline(pipeline, training=self._training)
        cacheable = list(takewhile(lambda transform: type(transform) in DETERMINISTIC_TRANSFORMS, transforms))
        self._cached_pipeline = Compose(cacheable)
        self._random_pipeline = Compose(transforms[len(cacheable) :])
        self._negative_pipeline = Compose(allow_negative_crops(transforms[len(cacheable) :]))
        # Serialized, so that no later transform can modify an entry.
        self._cache: dict[int, bytes] = {}
        self.cached_bytes = 0

    def __len__(self) -> int:
        return len(self.image_ids)

    def is_landscape(self, index: int) -> bool:
        image = self.annotations.images[self.image_ids[index]]
        return image.width >= image.height

    def __getitem__(self, key: int | tuple[int, int]) -> dict[str, Any]:
        """Return the sample at an index. With (index, seed), its augmentation depends on that seed alone."""
        if not isinstance(key, tuple | list):
            return self._load_sample(key)
        with seed_transforms(key[1]):
            return self._load_sample(key[0])

    def get_data_info(self, index: int) -> dict[str, Any]:
        """Return the pipeline's input."""
        image = self.annotations.images[self.image_ids[index]]
        instances = [
            {
                'bbox': list(instance.bbox),
                'bbox_label': self._labels[instance.name],
                'mask': instance.mask,
                'ignore_flag': int(instance.crowd),
            }
            for instance in image.instances
            if instance.name in self._labels
        ]
        ignored_labels = [
            label
            for name, label in self._labels.items()
            if name in image.not_exhaustive or not image.is_verified(name)
        ]
        return {
            'img_id': self.image_ids[index],
            'img_path': image.path,
            'height': image.height,
            'width': image.width,
            'instances': instances,
            'ignored_labels': tuple(sorted(ignored_labels)),
        }

    def _load_sample(self, index: int) -> dict[str, Any]:
        for _ in range(MAX_REFETCH if self._training else 1):
            results = self._run_cached_pipeline(index)
            is_negative = self.annotations.images[self.image_ids[index]].is_negative
            pipeline = self._negative_pipeline if is_negative else self._random_pipeline
            if results is not None and (sample := pipeline(results)) is not None:
                return sample
            # A crop or a filter removed every instance. mmdet also takes a random image then.
            index = np.random.randint(len(self))
        raise InputError(f'The pipeline discards the images of {self.annotations.source}. Relax its filters.')

    def _run_cached_pipeline(self, index: int) -> dict[str, Any] | None:
        if index in self._cache:
            return pickle.loads(self._cache[index])
        results = self._cached_pipeline(self.get_data_info(index))
        worker = get_worker_info()
        free_bytes = CACHE_BYTES // (worker.num_workers if worker else 1) - self.cached_bytes
        if results is not None and 'img' in results and results['img'].nbytes <= free_bytes:
            if isinstance(results.get('gt_masks'), CompactMasks):
                results['gt_masks'] = results['gt_masks'].repack()
            serialized = pickle.dumps(results, pickle.HIGHEST_PROTOCOL)
            if len(serialized) <= free_bytes:
                self._cache[index] = serialized
                self.cached_bytes += len(serialized)
        return results
