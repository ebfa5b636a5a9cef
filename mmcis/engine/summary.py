"""Formats a run's plan, for the start of the log and for a dry run."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from mmcis.datasets.bit_depth import get_bit_depth
from mmcis.engine.plan import Plan
from mmcis.evaluation.tables import format_rows
from mmcis.structures.annotations import Annotations


def format_plan(plan: Plan) -> str:
    train, val = _count_by_step(plan, plan.train), _count_by_step(plan, plan.val)
    rows, class_lines = [], []
    for step, classes in enumerate(plan.scenario.steps):
        phases = ', '.join(f'{phase.name} {phase.iters}' for phase in plan.phases if phase.step == step)
        updated_classes = plan.get_updated_classes(step)
        # The labels of a checkpoint's classes train nothing.
        train_counts = (
            [train['images', step], train['instances', step]] if step >= plan.first_step else ['-', '-']
        )
        counts = [len(classes) + len(updated_classes), *train_counts, val['instances', step]]
        rows.append([str(step), *map(str, counts), phases or 'from the checkpoint'])
        class_lines += _format_classes(f'step {step}', classes)
        class_lines += _format_classes(f'step {step} updates', updated_classes)
    class_lines += _format_untrained_classes(plan)
    header = ['step', 'classes', 'train images', 'train instances', 'val instances', 'iterations']
    notes = [f'Training set: {note}' for note in (*plan.train.format_notes(), *_format_image_notes(plan))]
    val_notes = plan.val.format_notes() if plan.val.images else ['none, so no step is evaluated']
    notes += [f'Validation set: {note}' for note in val_notes]
    if plan.estimated_seconds is not None:
        scope = ', not counting the base step' if plan.first_step == 0 else ''
        notes.append(
            f'Estimated training time: about {max(round(plan.estimated_seconds / 60), 1)} min{scope}'
        )
    return '\n'.join(['Plan:', format_rows(header, rows), *class_lines, *notes])


def _format_classes(heading: str, names: Sequence[str]) -> list[str]:
    return [textwrap.fill(f'{heading}: {", ".join(names)}', 110, subsequent_indent='  ')] if names else []


def _format_untrained_classes(plan: Plan) -> list[str]:
    """Say what happens to the classes of the training set that no step learns."""
    known_classes = plan.source.scenario.classes if plan.source else ()
    kept = [name for name in plan.train.classes if name in known_classes and name not in plan.updated_classes]
    skipped = [name for name in plan.train.classes if name not in plan.scenario.classes]
    return [
        *_format_classes('labeled, but known to the model and not in --update, so not learned', kept),
        *_format_classes('labeled, but in no step, so not learned', skipped),
    ]


def _format_image_notes(plan: Plan) -> list[str]:
    notes, loader_cfg = [], plan.cfg.train_dataloader
    if num_negatives := sum(image.is_negative for image in plan.train.images):
        ratio = loader_cfg.get('negative_ratio') or 0
        usage = 'trained on as negative examples' if ratio else 'not trained on'
        notes.append(f'{num_negatives} images without annotations, {usage} (negative_ratio={ratio})')
    if bit_depth := get_bit_depth(loader_cfg.dataset.pipeline):
        notes.append(f'images of over 8 bits are scaled with bit_depth={bit_depth}, in prediction too')
    return notes


def _count_by_step(plan: Plan, annotations: Annotations) -> Counter[tuple[str, int]]:
    class_to_step = {name: step for step, names in enumerate(plan.scenario.steps) for name in names}
    class_to_step |= dict.fromkeys(plan.updated_classes, plan.first_step)
    counts: Counter[tuple[str, int]] = Counter()
    for image in annotations.images:
        steps = [
            class_to_step[instance.name]
            for instance in image.instances
            if instance.name in class_to_step and not instance.crowd
        ]
        counts.update(('instances', step) for step in steps)
        counts.update(('images', step) for step in set(steps))
    return counts
