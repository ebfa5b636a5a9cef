"""The hook that measures how much of an extended checkpoint's behavior a step keeps."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from mmengine.dist import all_gather_object

from mmcis.engine.hooks.step_hook import StepHook
from mmcis.evaluation.agreement import convert_detections_to_annotations
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.evaluation.results import add_agreement
from mmcis.registry import HOOKS

if TYPE_CHECKING:
    from mmcis.checkpoints import StepCheckpoint
    from mmcis.engine.runner import ScenarioRunner
    from mmcis.structures.annotations import Annotations


@HOOKS.register_module()
class AgreementHook(StepHook):
    """After each step that extends a checkpoint, evaluates the old classes against its detections.

    It needs no label of an old class, which new data seldom has.

    Args:
        score_thr: the old model's detections with at least this score are the ground truth.
    """

    def __init__(self, *, score_thr: float = 0.5) -> None:
        self.score_thr = score_thr
        self._pseudo_labels: Annotations | None = None
        self._metric: ClassAPMetric | None = None

    def before_evaluation(self, runner: ScenarioRunner, extra_metrics: list[ClassAPMetric]) -> None:
        source = runner.plan.source
        if source is None or runner.step == source.step or not runner.val_annotations.images:
            return
        if self._pseudo_labels is None:
            self._pseudo_labels = self._predict_pseudo_labels(runner, source)
        self._metric = ClassAPMetric(self._pseudo_labels, runner.detector.scenario.classes)
        extra_metrics.append(self._metric)

    def after_step(self, runner: ScenarioRunner) -> None:
        source = runner.plan.source
        if source is None or self._metric is None:
            return
        metrics = self._metric.evaluate(len(runner.val_annotations.images))['segm']
        # An updated class is meant to change.
        updated_classes = {name for record in runner.records for name in record.get('updated_classes', ())}
        add_agreement(
            runner.record, metrics, [name for name in source.scenario.classes if name not in updated_classes]
        )

    def _predict_pseudo_labels(self, runner: ScenarioRunner, source: StepCheckpoint) -> Annotations:
        annotations, world_size = runner.val_annotations, runner.world_size
        samples = runner.predict(
            source.build(runner.device), range(runner.rank, len(annotations.images), world_size)
        )
        local_labels = convert_detections_to_annotations(
            annotations, samples, source.scenario.classes, score_thr=self.score_thr
        )
        shards = all_gather_object(local_labels.images)
        return replace(
            local_labels,
            images=[shards[index % world_size][index] for index in range(len(annotations.images))],
        )
