"""The hook that writes a run's `report.html`."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

from mmengine.dist import master_only

from mmcis.engine.hooks.step_hook import StepHook
from mmcis.engine.reporting import list_report_files, write_report
from mmcis.evaluation.results import get_subject_classes
from mmcis.registry import HOOKS
from mmcis.utils.dist import run_on_rank_zero
from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.engine.runner import ScenarioRunner


@HOOKS.register_module()
class ReportHook(StepHook):
    """After each step, draws the same few validation images and the worst errors, and rewrites the report.

    Args:
        images: how many sample images to show. With 0, the errors are not drawn either.
    """

    # The report shows what the other hooks add to the step's record.
    priority = 'LOWEST'

    def __init__(self, *, images: int = 6) -> None:
        if type(images) is not int or images < 0:
            raise InputError(f'ReportHook needs a non-negative integer, not images={images!r}.')
        self.images = images

    def check_compatibility(self, runner: ScenarioRunner) -> None:
        names = list_report_files(runner.pending_steps) if runner.pending_steps else []
        run_on_rank_zero(runner.work_directory.output.check_writable, names)

    @master_only
    def after_step(self, runner: ScenarioRunner) -> None:
        plan = runner.plan
        new_records = [record for record in runner.records if record['step'] >= plan.first_step]
        learned_classes = {name for record in new_records for name in get_subject_classes(record)}
        write_report(
            runner.work_directory.output,
            runner.results,
            runner.evaluator,
            runner.detector,
            scenario=runner.scenario,
            num_images=self.images,
            source_step=plan.source.step if plan.source else None,
            train_counts=Counter(
                instance.name
                for image in plan.train.images
                for instance in image.instances
                if instance.name in learned_classes and not instance.crowd
            ),
        )
