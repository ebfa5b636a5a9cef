"""Runs a detector over a validation set."""

import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, cast

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.dataset import DefaultSampler
from mmengine.model import BaseModel
from mmengine.registry import DefaultScope
from torch.utils.data import BatchSampler

from mmcis.datasets.step_dataset import StepDataset
from mmcis.engine.dataloader import build_dataloader
from mmcis.evaluation.class_metrics import ClassMetrics
from mmcis.evaluation.error_analysis import ErrorAnalysis
from mmcis.evaluation.error_collector import ErrorCollector
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.evaluation.results import add_error_analysis, build_step_record, get_subject_classes
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.layers.packed_conv import build_inference_copy
from mmcis.structures.annotations import Annotations
from mmcis.utils.device import select_device
from mmcis.utils.git import get_commit


class StepEvaluator:
    """Evaluates detectors on `annotations`, which may have no images. `loader_cfg` is a `val_dataloader`."""

    def __init__(self, annotations: Annotations, loader_cfg: Mapping[str, Any]) -> None:
        self.annotations, self.loader_cfg = annotations, loader_cfg
        self._seconds_per_image: list[float] = []
        if annotations.images:
            with DefaultScope.overwrite_default_scope('mmcis'):
                self.dataset = StepDataset(
                    annotations, classes=(), pipeline=loader_cfg['dataset']['pipeline']
                )

    def predict(self, detector: BaseIncrementalDetector, indices: Iterable[int]) -> Iterator[DetDataSample]:
        batches = BatchSampler(list(indices), self.loader_cfg.get('batch_size', 1), drop_last=False)
        if not len(batches):
            return
        model = cast(BaseModel, build_inference_copy(detector))
        for batch in build_dataloader(self.dataset, batches, self.loader_cfg):
            start_time = time.perf_counter()
            with torch.no_grad():
                samples = model.test_step(batch)
            if torch.cuda.is_initialized():
                torch.cuda.synchronize()
            self._seconds_per_image.append((time.perf_counter() - start_time) / len(samples))
            yield from samples

    def compute_class_metrics(
        self,
        detector: BaseIncrementalDetector,
        error_collector: ErrorCollector | None = None,
        extra_metrics: Sequence[ClassAPMetric] = (),
    ) -> dict[str, ClassMetrics]:
        """Return each class's AP, sharded over ranks. `extra_metrics` process the same predictions."""
        metric = ClassAPMetric(self.annotations, detector.scenario.classes, error_collector)
        images = self.annotations.images
        for sample in self.predict(detector, DefaultSampler(images, shuffle=False, seed=0) if images else ()):
            for consumer in (metric, *extra_metrics):
                consumer.process(None, [sample.to_dict()])
        return metric.evaluate(len(images))

    def evaluate(
        self,
        detector: BaseIncrementalDetector,
        earlier_records: Sequence[dict[str, Any]] = (),
        *,
        score_thrs: Mapping[str, float] | None = None,
        partial_classes: Collection[str] = (),
        updated_classes: Sequence[str] = (),
        extra_metrics: Sequence[ClassAPMetric] = (),
    ) -> dict[str, Any]:
        """Return the detector's record for `results.json`.

        Args:
            earlier_records: forgetting is relative to these.
            score_thrs: the thresholds so far, which a class keeps unless there is data to fit a new one.
            partial_classes: those that may have unlabeled instances, and so have no false detections.
            updated_classes: the known classes that the step learned again. They are labeled completely.
        """
        self._seconds_per_image.clear()
        classes = detector.scenario.classes
        exhaustive_classes = set(classes).intersection(self.annotations.classes)
        exhaustive_classes -= set(partial_classes).difference(updated_classes)
        collector = ErrorCollector(classes, exhaustive_classes)
        metrics = self.compute_class_metrics(detector, collector, extra_metrics)
        record = build_step_record(detector.scenario, metrics, earlier_records, updated_classes)
        detections, false_masks = collector.gather()
        analysis = ErrorAnalysis(
            self.annotations,
            classes,
            detections,
            exhaustive_classes=exhaustive_classes,
            earlier_thrs=score_thrs or {},
            subject_classes=get_subject_classes(record),
        )
        add_error_analysis(record, analysis, false_masks)
        record['parameters'] = sum(parameter.numel() for parameter in detector.parameters())
        # The median excludes the slow first forward pass at each image size.
        record['inference_seconds'] = median(self._seconds_per_image) if self._seconds_per_image else None
        return record


def validates_on_new_data(cfg: Config) -> bool:
    """Whether an extension validates on a part of its training file, which need not label old classes."""
    train, val = (cfg.get(f'{split}_dataloader', {}).get('dataset', {}) for split in ('train', 'val'))
    is_same_file = all(train.get(key) == val.get(key) for key in ('data_root', 'ann_file'))
    return is_same_file and bool((cfg.get('scenario') or {}).get('extend'))


def create_results(cfg: Config, *, planned_steps: int) -> dict[str, Any]:
    """Return the content of a `results.json` without steps."""
    on_gpu = select_device(cfg.get('device')).startswith('cuda')
    return {
        'name': Path(cfg.filename).stem if cfg.filename else Path(cfg.work_dir).name,
        'seed': cfg.get('randomness', {}).get('seed'),
        'planned_steps': planned_steps,
        'device': torch.cuda.get_device_name() if on_gpu else f'CPU, {torch.get_num_threads()} threads',
        'commit': get_commit(),
        'steps': [],
    }
