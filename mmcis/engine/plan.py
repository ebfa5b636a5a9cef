"""Everything that a run will do, resolved and checked before any model is built."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmengine.config import Config

from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.checkpoints.migration import migrate_config
from mmcis.checkpoints.overrides import apply_model_overrides
from mmcis.checkpoints.validation import validate_model_cfg, validate_pipeline
from mmcis.config.loading import copy_config
from mmcis.config.schedule import Phase, check_schedule, plan_phase
from mmcis.config.validation import TOP_LEVEL_KEYS, check_config
from mmcis.datasets.bit_depth import infer_bit_depth
from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.mask_survival import check_resized_masks
from mmcis.engine.data_manifest import DataManifest
from mmcis.engine.pipelines import apply_bit_depth, apply_checkpoint_scale
from mmcis.engine.runtime import check_hooks, get_hook_class, get_method_hooks
from mmcis.models.families import get_family
from mmcis.structures.annotations import Annotations
from mmcis.structures.scenario import Scenario, parse_scenario, parse_updated_classes
from mmcis.utils.config_tree import to_builtin


@dataclass
class Plan:
    #: The config with its pipelines resolved, and without helper variables.
    cfg: Config
    scenario: Scenario
    train: Annotations
    #: It has no images if the run has no validation.
    val: Annotations
    phases: list[Phase]
    #: The checkpoint being extended, if any.
    source: StepCheckpoint | None
    world_size: int
    #: The classes of `source` that the first step learns again.
    updated_classes: tuple[str, ...] = ()
    #: Whether every increment takes the seed of step 1.
    increments_share_seed: bool = False
    #: The training time that the method's hooks expect, if any of them can tell.
    estimated_seconds: float | None = None

    @property
    def first_step(self) -> int:
        """The first step to train."""
        return self.source.step + 1 if self.source else 0

    @cached_property
    def data_manifest(self) -> DataManifest:
        return DataManifest({'train_dataloader': self.train, 'val_dataloader': self.val})

    def get_updated_classes(self, step: int) -> tuple[str, ...]:
        return self.updated_classes if step == self.first_step else ()

    def get_trained_classes(self, step: int) -> tuple[str, ...]:
        return (*self.get_updated_classes(step), *self.scenario.steps[step])

    def get_seed_key(self, step: int) -> tuple[int, int]:
        return self.cfg.randomness.seed, min(step, 1) if self.increments_share_seed else step

    def get_phase(self, step: int, name: str) -> Phase:
        for phase in self.phases:
            if (phase.step, phase.name) == (step, name):
                return phase
        raise ValueError(f'The hook that trains the phase {name!r} must list it in its `phases`.')

    def get_pending_steps(self, records: Sequence[Mapping[str, Any]]) -> list[int]:
        """List the steps that `records` lack. An extended checkpoint's own step is evaluated too."""
        evaluated_steps = {record['step'] for record in records}
        steps = range(max(self.first_step - 1, 0), len(self.scenario))
        return [step for step in steps if step not in evaluated_steps]


def build_plan(cfg: Config, world_size: int = 1, *, assume_16_bits: bool = False) -> Plan:
    """Plan a run of `cfg`. With `assume_16_bits`, 16-bit images are scaled as if they used all 16."""
    check_config(cfg)
    cfg = copy_config(cfg, migrate_config({key: cfg[key] for key in cfg if key in TOP_LEVEL_KEYS}))
    check_hooks(cfg)
    hook_classes = map(get_hook_class, get_method_hooks(cfg).values())
    hook_phases = [name for hook_class in hook_classes for name in getattr(hook_class, 'phases', ())]
    check_schedule(cfg.schedule, hook_phases)

    options = cfg.get('scenario') or {}
    source = None
    if options.get('extend'):
        source = apply_model_overrides(read_source(options['extend'], options.get('extend_config')), cfg)
        cfg = apply_checkpoint_scale(cfg, source)
    else:
        get_family(cfg.model).check_settings(cfg.model)
    learned = source.scenario if source else Scenario(())
    train = read_annotations(cfg.train_dataloader.dataset)
    val = _read_val_annotations(cfg.val_dataloader.dataset)
    check_data(
        train, val if val.images else None, learned.classes, allow_overlap=bool(cfg.get('allow_val_overlap'))
    )
    updated_classes = parse_updated_classes(options, train.classes, learned)
    scenario = parse_scenario(options, train.classes, learned)
    data_bit_depth = infer_bit_depth(train)
    cfg = apply_bit_depth(cfg, source, 16 if data_bit_depth and assume_16_bits else data_bit_depth)
    check_resized_masks(
        train,
        (*updated_classes, *scenario.classes[len(learned.classes) :]),
        cfg.train_dataloader.dataset.pipeline,
    )

    # Every step starts from the previous one's checkpoint, so what could not be loaded again must fail now.
    model_cfg = source.model_cfg if source else to_builtin(cfg.model)
    validate_model_cfg({**model_cfg, 'steps': scenario.steps}, '`model`')
    validate_pipeline(cfg.val_dataloader.dataset.get('pipeline'), '`val_dataloader.dataset.pipeline`')

    plan = Plan(cfg, scenario, train, val, [], source, world_size, updated_classes)
    plan.phases = [
        plan_phase(
            cfg.schedule,
            name,
            step=step,
            num_classes=len(plan.get_trained_classes(step)),
            num_images=count_images(train, plan.get_trained_classes(step)),
            batch_size=cfg.train_dataloader.get('batch_size', 1) * world_size,
            max_iters=options.get('max_iters'),
        )
        for step in range(len(learned), len(scenario))
        for name in ([*hook_phases, 'increment'] if step else ['base'])
    ]
    return plan


def count_images(annotations: Annotations, class_names: Sequence[str]) -> int:
    """Count the images that have an instance of one of `class_names`."""
    return sum(not image.get_class_names().isdisjoint(class_names) for image in annotations.images)


def _read_val_annotations(dataset_cfg: Mapping[str, Any]) -> Annotations:
    if 'ann_file' in dataset_cfg and dataset_cfg['ann_file'] is None and not dataset_cfg.get('holdout'):
        return Annotations(images=[], categories=(), source='`val_dataloader.dataset.ann_file=None`')
    return read_annotations(dataset_cfg)
