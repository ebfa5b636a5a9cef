"""The loop over a scenario's steps. It is independent of the method, which the config's hooks implement."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

import torch
from mmdet.structures import DetDataSample
from mmengine.config import Config
from mmengine.logging import MMLogger
from mmengine.runner import Runner
from mmengine.visualization import Visualizer
from torch import nn

from mmcis.checkpoints import StepCheckpoint
from mmcis.datasets.image_io import ImageReadError
from mmcis.engine.base_cache import is_cached, load_or_train
from mmcis.engine.dataloader import check_dataloaders
from mmcis.engine.evaluator import StepEvaluator, create_results, validates_on_new_data
from mmcis.engine.hooks.step_hook import StepHook, find_hooks
from mmcis.engine.identity import get_base_step_key
from mmcis.engine.initial_weights import initialize_weights, load_pretrained_weights
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.phase_training import run_phase
from mmcis.engine.plan import Plan
from mmcis.engine.progress import ProgressEstimator
from mmcis.engine.run_setup import RunSetup
from mmcis.engine.runtime import get_runner_options
from mmcis.engine.summary import format_plan
from mmcis.evaluation.metric import ClassAPMetric
from mmcis.evaluation.results import get_scalars, get_subject_classes
from mmcis.evaluation.tables import format_class_table, format_results_table
from mmcis.models.builder import build_detector
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.registry import RUNNERS
from mmcis.structures.annotations import Annotations
from mmcis.structures.scenario import Scenario
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.device import select_device
from mmcis.utils.dist import run_on_rank_zero
from mmcis.utils.errors import InputError, wrap_build_errors
from mmcis.utils.logging import CONSOLE, restrict_console_output
from mmcis.utils.seeding import set_derived_seed


@RUNNERS.register_module()
class ScenarioRunner(Runner):
    """Trains, saves and evaluates every step of a scenario. Create one with `from_cfg`.

    Args:
        dry_run_directory: a temporary directory for the logs of a dry run.
    """

    step: int
    #: The model of the current step, without a distributed wrapper.
    detector: BaseIncrementalDetector
    #: The current step's entry of `results.json`, once the step is evaluated.
    record: dict[str, Any]
    #: These two are None between phases.
    model: nn.Module | None
    _train_loop: PhaseLoop | None

    def __init__(self, setup: RunSetup, dry_run_directory: str | None = None) -> None:
        self.plan, self.work_directory = setup.plan, setup.work_directory
        self._setup, self._is_dry_run = setup, dry_run_directory is not None
        cfg = self.plan.cfg
        options = get_runner_options(cfg) | ({'log_level': 'WARNING'} if self._is_dry_run else {})
        with wrap_build_errors('hooks, `env_cfg`, `log_processor` or `visualizer`'):
            # mmengine wraps its model immediately, and ours changes with every phase.
            super().__init__(
                model=nn.Module(),
                work_dir=dry_run_directory or str(self.work_directory.path),
                default_scope='mmcis',
                cfg=cfg,
                **options,
            )
        self.plan.increments_share_seed = any(
            hook.ignores_earlier_steps for hook in find_hooks(self, StepHook)
        )
        self.evaluator = StepEvaluator(self.plan.val, cfg.val_dataloader)
        self.results = create_results(cfg, planned_steps=len(self.scenario))
        self.results['steps'] = run_on_rank_zero(self.work_directory.read_records)
        self.device, self.progress_estimator = select_device(cfg.get('device')), ProgressEstimator()
        self._step_seconds = 0.0
        #: The thresholds that the current step inherits, or has already stored.
        self._score_thrs: dict[str, float] = {}
        self._skip_training = False

    @classmethod
    def from_cfg(cls, cfg: Config, *, config_name: str | None = None) -> 'ScenarioRunner':
        """Check the config, the data and the work directory, and lock that directory.

        Args:
            config_name: a file name in the work directory under which to store the config.
        """
        setup = RunSetup(cfg, config_name)
        with setup.work_directory.release_on_exit(only_on_error=True):
            run_on_rank_zero(setup.lock_work_directory)
            return cls(setup)

    @classmethod
    def dry_run(cls, cfg: Config, *, config_name: str | None = None) -> Plan:
        """Run every check that precedes training, and return the plan. The work directory is only read."""
        with TemporaryDirectory() as directory:
            runner = cls(RunSetup(cfg, config_name), directory)
            runner._check_pending_steps()
            return runner.plan

    @property
    def scenario(self) -> Scenario:
        return self.plan.scenario

    @property
    def new_classes(self) -> tuple[str, ...]:
        """The classes that the current step learns, including those that it updates."""
        return self.plan.get_trained_classes(self.step)

    @property
    def records(self) -> list[dict[str, Any]]:
        return self.results['steps']

    @property
    def val_annotations(self) -> Annotations:
        return self.plan.val

    @property
    def pending_steps(self) -> list[int]:
        return self.plan.get_pending_steps(self.records)

    def train(self) -> BaseIncrementalDetector:
        """Run the pending steps, and return the last step's model."""
        with self.work_directory.release_on_exit():
            self.call_hook('before_run')
            try:
                self._check_pending_steps()
                self.logger.info(format_plan(self.plan), extra=CONSOLE)
                if not self.pending_steps:
                    self.logger.info(
                        f'Every step is already complete.\n{format_results_table(self.records)}',
                        extra=CONSOLE,
                    )
                run_on_rank_zero(self._setup.write_initial_files)
                for step in self.pending_steps:
                    self.step = step
                    self._run_step()
            except ImageReadError as error:
                self.logger.error(f'{error} Checking the other images.')
                raise self.plan.data_manifest.record_corrupt_images(self.work_directory.path, error) from None
            self.call_hook('after_run')
            return self.load_step_checkpoint(len(self.scenario) - 1).build(self.device)

    def load_step_checkpoint(self, step: int) -> StepCheckpoint:
        if self.plan.source and step == self.plan.source.step:
            return self.plan.source
        return StepCheckpoint.load(self.work_directory.get_step_checkpoint_path(step))

    def save_step_checkpoint(self, checkpoint: StepCheckpoint, name: str) -> None:
        """Write `name` and its `.py` config into the work directory. Call it on every rank."""

        def save() -> None:
            with self.work_directory.output.stage(Path(name).with_suffix('.py'), name) as directory:
                checkpoint.save(directory / name)

        run_on_rank_zero(save)

    def score(
        self, detector: BaseIncrementalDetector, extra_metrics: Sequence[ClassAPMetric] = ()
    ) -> dict[str, Any]:
        """Evaluate `detector` as the current step's model, and return its record."""
        source = self.plan.source
        return self.evaluator.evaluate(
            detector,
            [record for record in self.records if record['step'] < self.step],
            score_thrs=self._score_thrs,
            extra_metrics=extra_metrics,
            updated_classes=self.plan.get_updated_classes(self.step),
            partial_classes=source.scenario.classes if source and validates_on_new_data(self.cfg) else (),
        )

    def predict(self, detector: BaseIncrementalDetector, indices: Iterable[int]) -> Iterator[DetDataSample]:
        return self.evaluator.predict(detector, indices)

    def train_phase(self, name: str, detector: BaseIncrementalDetector) -> None:
        """Train `detector` on the current step's data under `schedule[name]`, from its resume checkpoint."""
        phase = self.plan.get_phase(self.step, name)
        self._step_seconds += run_phase(self, phase, detector, dry_run=self._skip_training)

    @contextmanager
    def activate_loop(self, loop: PhaseLoop) -> Iterator[None]:
        """Expose a phase's loop, model, optimizer and schedulers where mmengine's hooks look for them."""
        self._train_loop, self.model, self.optim_wrapper = loop, loop.model, loop.optim_wrapper
        try:
            self.param_schedulers = self.build_param_scheduler(to_builtin(loop.phase.param_scheduler))
            self.message_hub.log_scalars.clear()
            yield
        finally:
            self._train_loop = self.model = self.optim_wrapper = self.param_schedulers = None

    def _run_step(self) -> None:
        path = self.work_directory.get_step_checkpoint_path(self.step)
        if self.step >= self.plan.first_step and not run_on_rank_zero(path.exists):
            self.logger.info(f'Step {self.step} learns: {", ".join(self.new_classes)}')
            self._train_step()
            pipeline = self.cfg.val_dataloader.dataset.pipeline
            checkpoint = StepCheckpoint.from_detector(self.detector, pipeline, self._step_seconds)
            self.save_step_checkpoint(replace(checkpoint, score_thrs=self._score_thrs), path.name)
        run_on_rank_zero(self.work_directory.remove_resume_checkpoints, self.step)
        # Evaluate the saved model, as a resumed run and `mim test` do.
        checkpoint = self.load_step_checkpoint(self.step)
        self.detector, self._score_thrs = checkpoint.build(self.device), checkpoint.score_thrs
        extra_metrics: list[ClassAPMetric] = []
        self.call_hook('before_evaluation', extra_metrics=extra_metrics)
        self.record = {**self.score(self.detector, extra_metrics), 'train_seconds': checkpoint.train_seconds}
        if self.step >= self.plan.first_step and self.record['score_thrs'] != checkpoint.score_thrs:
            self.save_step_checkpoint(replace(checkpoint, score_thrs=self.record['score_thrs']), path.name)
        self.records.append(self.record)
        self.call_hook('after_step')
        self.visualizer.add_scalars(get_scalars(self.record), step=self.step)
        # Last, since a resumed run skips the steps in this file.
        run_on_rank_zero(self.work_directory.write_results, self.results)
        summary = f'Results after step {self.step}:\n{format_results_table(self.records)}'
        if self.step >= self.plan.first_step and self.record['segm_mAP']['all'] is not None:
            summary += f'\nIts classes:\n{format_class_table(self.record, get_subject_classes(self.record))}'
        self.logger.info(summary, extra=CONSOLE)

    def _train_step(self) -> None:
        self._step_seconds = 0.0
        if self.step > 0:
            previous = self.load_step_checkpoint(self.step - 1)
            self.detector, self._score_thrs = previous.build(self.device), previous.score_thrs
            del previous  # Frees its weights before training.
            self._train_increment()
            return
        self.detector = self._build_base_detector()
        if cache_path := self._get_base_cache_path():
            self._step_seconds = load_or_train(cache_path, self.detector, self._train_base)
        else:
            self._train_base()

    def _get_base_cache_path(self) -> Path | None:
        if not self.cfg.get('base_cache'):
            return None
        key = run_on_rank_zero(get_base_step_key, self.plan, self.device)
        return Path(str(self.cfg.base_cache), f'{key}.pth')

    def _build_base_detector(self) -> BaseIncrementalDetector:
        set_derived_seed(self.seed, 0)
        with wrap_build_errors('`model`'):
            detector = build_detector({**to_builtin(self.cfg.model), 'steps': self.scenario.steps[:1]})
        return detector.to(self.device).to(memory_format=torch.channels_last)

    def _train_base(self) -> float:
        resume_path = self.work_directory.get_resume_checkpoint_path(self.plan.get_phase(0, 'base'))
        if not run_on_rank_zero(resume_path.exists):
            # Loading is the check, and random initialization would be wasted.
            (load_pretrained_weights if self._skip_training else initialize_weights)(self.detector)
        self.train_phase('base', self.detector)
        return self._step_seconds

    def _train_increment(self) -> None:
        set_derived_seed(*self.plan.get_seed_key(self.step))
        self.call_hook('before_increment')
        if self.detector.scenario != self.scenario.get_prefix(self.step):
            raise InputError(
                'Exactly one hook in `method` must add outputs for the new classes, such as '
                "growth=dict(type='HeadGrowthHook')."
            )
        self.train_phase('increment', self.detector)

    def _check_pending_steps(self) -> None:
        """Set up the base step and one increment without training, so that errors are raised early."""
        if not self.pending_steps:
            return
        check_dataloaders(self.plan)
        self.step, self._skip_training = self.plan.first_step, True
        self.detector = (
            self.plan.source.build(self.device) if self.plan.source else self._build_base_detector()
        )
        self.detector.check_runnable()
        self.call_hook('check_compatibility')
        if self.plan.updated_classes and not any(
            hook.can_update_classes for hook in find_hooks(self, StepHook)
        ):
            raise InputError(
                '--update and `scenario.update` need the method `retain`, with its default adapter.'
            )
        if self.step == 0 and not run_on_rank_zero(self.work_directory.get_step_checkpoint_path(0).exists):
            cache_path = self._get_base_cache_path()
            if not (cache_path and run_on_rank_zero(is_cached, cache_path)):
                self._train_base()
        self.step = max(self.plan.first_step, 1)
        if self.step < len(self.scenario):
            with wrap_build_errors('`method`'):
                self._train_increment()
            estimates = [
                hook.estimate_seconds(self) for hook in self.hooks if hasattr(hook, 'estimate_seconds')
            ]
            self.plan.estimated_seconds = sum(estimates) if estimates else None
        self._skip_training = False

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        return model

    # mmengine reuses a logger or visualizer of the same name, which would write to another run's directory.
    def build_logger(self, log_level: int | str = 'INFO', log_file: Any = None, **kwargs: Any) -> MMLogger:
        logger = super().build_logger(log_level, log_file, **{**kwargs, 'name': uuid4().hex})
        if log_level not in ('DEBUG', logging.DEBUG):
            restrict_console_output(logger)
        return logger

    def build_visualizer(self, visualizer: Any = None) -> Visualizer:
        config = visualizer or {'type': 'Visualizer', 'vis_backends': [{'type': 'LocalVisBackend'}]}
        built = super().build_visualizer({**config, 'name': uuid4().hex})
        # A backend opens its files or its remote session on first use, which a dry run must not reach.
        return Visualizer(uuid4().hex) if self._is_dry_run else built

    def get_hooks_info(self) -> str:
        return ', '.join(type(hook).__name__ for hook in self.hooks)

    def dump_config(self) -> None:
        """Do nothing: mmengine's copy goes into the work directory, where it could replace a user's file."""
