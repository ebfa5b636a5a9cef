"""The transition of `retain` and `independent`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from mmcis.checkpoints.encoder_weights import HUB_SCHEME, load_encoder_weights
from mmcis.datasets.step_dataset import StepDataset
from mmcis.engine.adapter_timing import time_adapter
from mmcis.engine.hooks.step_hook import StepHook
from mmcis.models.adapters.encoder import infer_encoder_cfg
from mmcis.models.adapters.feature_cache import FeatureCache
from mmcis.models.adapters.fitting import fit_num_views, fit_scale
from mmcis.models.detectors.retain import RetainDetector
from mmcis.models.layers.tensor_ops import are_weights_equal
from mmcis.registry import HOOKS
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner

#: The number of training images on which the adapter's scale is fitted.
NUM_PROBE_IMAGES = 24
GIB = 2**30


@HOOKS.register_module()
class AdapterGrowthHook(StepHook):
    """Freezes the model, and adds an adapter for the step's classes.

    Args:
        encoder: DINOv2 weights, as `hf://<repository>` or a file. With None, the adapter reads no encoder.
        overlaps: pairs of class names that may label the same object.
        scale, num_views: those of `DenseAdapter`. By default they are fitted to the step's data.
        cache_memory_gib, cache_disk_gib: each process's limits on cached features.
        cache_directory: where the features beyond `cache_memory_gib` go. By default, the work directory.
        extractor, min_objectness: those of `StepAdapter`, which either of them selects over `DenseAdapter`.
    """

    freezes_model = True

    def __init__(
        self,
        *,
        encoder: str | None = None,
        overlaps: Sequence[Sequence[str]] = (),
        scale: float | None = None,
        num_views: int | None = None,
        cache_memory_gib: float = 2,
        cache_disk_gib: float = 20,
        cache_directory: str | None = None,
        extractor: Mapping[str, Any] | None = None,
        min_objectness: float | None = None,
    ) -> None:
        if not isinstance(encoder, str | None):
            raise InputError(f'`method.growth.encoder` must be a path, a URL or None, not {encoder!r}.')
        if num_views is not None and not (type(num_views) is int and num_views > 0):
            raise InputError(f'`method.growth.num_views` must be a positive integer, not {num_views!r}.')
        for key, value in (('cache_memory_gib', cache_memory_gib), ('cache_disk_gib', cache_disk_gib)):
            if not (type(value) in (int, float) and value >= 0):
                raise InputError(f'`method.growth.{key}` must be a number of at least 0, not {value!r}.')
        if cache_directory is not None and not os.path.isdir(cache_directory):
            raise InputError(f'`method.growth.cache_directory={cache_directory}` is not a directory.')
        self.encoder, self.overlaps, self.scale, self.num_views = encoder, overlaps, scale, num_views
        self.cache_limits, self.cache_directory = (
            (cache_memory_gib * GIB, cache_disk_gib * GIB),
            cache_directory,
        )
        self.step_adapter_cfg: dict[str, Any] | None = None
        if extractor is not None or min_objectness is not None:
            side_network = {'type': 'SideNetwork', 'width': 16}
            extractor = (
                extractor if extractor and 'type' in extractor else side_network | dict(extractor or {})
            )
            self.step_adapter_cfg = {'type': 'StepAdapter', 'extractor': extractor}
            if min_objectness is not None:
                self.step_adapter_cfg['min_objectness'] = min_objectness
        self.can_update_classes = self.ignores_earlier_steps = self.step_adapter_cfg is None

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        for pair in self.overlaps:
            classes = runner.scenario.classes
            if not (isinstance(pair, list | tuple) and len(pair) == 2 and pair[0] != pair[1]):
                raise InputError(f'`method.growth.overlaps` must list pairs of two classes, not {pair!r}.')
            for name in pair:
                if name not in classes:
                    raise InputError(
                        f'The overlap {list(pair)} names {name!r}, which is none of the classes: '
                        f'{", ".join(classes)}.'
                    )
        if self.step_adapter_cfg and self.encoder:
            runner.logger.warning(
                '`method.growth.extractor` or `min_objectness` selects StepAdapter, which reads no encoder.'
            )

    def before_increment(self, runner: ScenarioRunner) -> None:
        detector = runner.detector = RetainDetector.wrap(runner.detector)
        detector.add_overlaps(self.overlaps)
        if self.step_adapter_cfg:
            detector.add_adapter(runner.new_classes, self.step_adapter_cfg)
            return
        dataset = _build_dataset(runner, runner.step)
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), NUM_PROBE_IMAGES)).astype(int).tolist()
        samples = [dataset[index, index]['data_samples'] for index in indices]
        scale = fit_scale(samples) if self.scale is None else self.scale
        if self.encoder:
            # The adapter's initial weights must not depend on whether the encoder had to be built.
            with torch.random.fork_rng(devices=[]):
                _provide_encoder(detector, self.encoder, scale)
        options = {'scale': scale, 'use_encoder': bool(self.encoder)}
        options['num_views'] = self._get_num_views(runner, runner.step, len(dataset))
        detector.add_adapter(runner.new_classes, {'type': 'DenseAdapter', **options})
        images = runner.plan.train.images
        counts = Counter(
            instance.name for image in images for instance in image.instances if not instance.crowd
        )
        instance_counts = torch.tensor([counts[name] for name in runner.new_classes])
        detector.adapters[-1].statistics.instance_counts.copy_(instance_counts)
        # The system's temporary directory is often in memory.
        detector.feature_cache = FeatureCache(*self.cache_limits, self.cache_directory or runner.work_dir)

    def estimate_seconds(self, runner: ScenarioRunner) -> float:
        """Extrapolate the training time of the pending increments from one image of the first."""
        assert isinstance(runner.detector, RetainDetector)
        cached_seconds, feature_seconds = time_adapter(
            runner.detector, _build_dataset(runner, runner.step)[0, 0]
        )
        total = 0.0
        for step in range(runner.step, len(runner.scenario)):
            if not runner.work_directory.get_step_checkpoint_path(step).exists():
                num_images, num_samples = len(_build_dataset(runner, step)), _count_samples(runner, step)
                num_views = num_images * self._get_num_views(runner, step, num_images)
                if any(
                    'Flip' in str(transform) for transform in runner.cfg.train_dataloader.dataset.pipeline
                ):
                    num_views *= 2
                total += num_samples * cached_seconds + min(num_views, num_samples) * feature_seconds
        return total

    def _get_num_views(self, runner: ScenarioRunner, step: int, num_images: int) -> int:
        return self.num_views or fit_num_views(_count_samples(runner, step), num_images)


def _build_dataset(runner: ScenarioRunner, step: int) -> StepDataset:
    return StepDataset(
        runner.plan.train,
        classes=runner.scenario.classes,
        learn=runner.plan.get_trained_classes(step),
        pipeline=runner.cfg.train_dataloader.dataset.pipeline,
    )


def _count_samples(runner: ScenarioRunner, step: int) -> int:
    """Return how many images this process draws in the step's increment."""
    return runner.plan.get_phase(step, 'increment').iters * runner.cfg.train_dataloader.get('batch_size', 1)


def _provide_encoder(detector: RetainDetector, source: str, scale: float) -> None:
    """Add the encoder, unless the model has one. Then nothing is downloaded, and a file must match it."""
    if detector.encoder is not None and source.startswith(HUB_SCHEME):
        return
    weights = load_encoder_weights(source)
    encoder_cfg = infer_encoder_cfg(weights, source)
    if detector.encoder is None:
        detector.add_encoder({**encoder_cfg, 'scale': scale}).transformer.load_state_dict(weights)
        return
    if not are_weights_equal(detector.encoder.transformer.state_dict(), weights):
        raise InputError(
            f"encoder={source} differs from the model's encoder, which all its steps share. Omit the option."
        )
