"""Runs grouped by scenario and method, with each metric's mean and standard deviation over seeds."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import fmean, stdev
from typing import Any, NamedTuple

from mmcis.comparison.runs import Run
from mmcis.evaluation.class_metrics import compute_mean
from mmcis.evaluation.results import Record, get_subject_classes
from mmcis.structures.scenario import GROUPS
from mmcis.utils.errors import InputError


class Statistic(NamedTuple):
    mean: float | None
    std: float | None  # the sample standard deviation; None with one seed

    @classmethod
    def from_values(cls, values: Iterable[float | None]) -> Statistic:
        numbers = [value for value in values if value is not None]
        return cls(fmean(numbers) if numbers else None, stdev(numbers) if len(numbers) > 1 else None)


@dataclass
class Row:
    """One method's runs, a seed each; or, with `variant`, that variant of their last step."""

    runs: list[Run]
    variant: str | None = None
    #: The joint training that `metrics['ratio_to_joint']` refers to.
    joint: Row | None = None
    metrics: dict[str, Statistic] = field(default_factory=dict)

    @property
    def label(self) -> str:
        return self.runs[0].label + (f' ({self.variant})' if self.variant else '')

    @property
    def is_joint(self) -> bool:
        return self.runs[0].is_joint

    def get_last_record(self, run: Run) -> Record:
        record = run.records[-1]
        return {**record, 'forgetting': {}, **record['variants'][self.variant]} if self.variant else record

    def compute_mean_ap(self, names: Iterable[str], step: int | None = None) -> float | None:
        """Return the AP over `names` and seeds, after `step` or the last step. A joint run has one step."""
        names = list(names)
        records = [
            self.get_last_record(run)
            if step is None or self.is_joint
            else run.records[step - run.steps[0][0]]
            for run in self.runs
        ]
        return compute_mean(compute_mean(map(record['per_class'].get, names)) for record in records)


@dataclass
class Section:
    """The methods that learned one scenario."""

    #: The records of any one of its runs, for their steps and classes.
    records: list[Record]
    rows: list[Row]
    title: str = ''

    @property
    def groups(self) -> dict[str, list[str]]:
        """The classes of each group, as far as the records tell: they need not start at step 0."""
        first, last = self.records[0], self.records[-1]
        all_classes, new = list(last['per_class']), get_subject_classes(last) if last['step'] else []
        if first['step'] > 1:
            return {'base': [], 'intermediate': [], 'new': new, 'all': all_classes}
        added_classes = {name for record in self.records if record['step'] for name in record['classes']}
        intermediate = [name for record in self.records[:-1] if record['step'] for name in record['classes']]
        base = [name for name in all_classes if name not in added_classes]
        return {'base': base, 'intermediate': intermediate, 'new': new, 'all': all_classes}


def summarize_runs(runs: Sequence[Run]) -> list[Section]:
    """Return a section per scenario, in the order given, each ending with its joint training."""
    scenarios: dict[Any, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        seed_runs = scenarios[run.task, run.steps][run.label]
        for other in seed_runs:
            if other.seed == run.seed or not other.has_same_settings(run):
                conflict = (
                    f'with seed {run.seed}' if other.seed == run.seed else 'but differ in more than the seed'
                )
                raise InputError(
                    f'{other.work_dir} and {run.work_dir} are both {run.label!r} {conflict}. '
                    f'To list them apart, move one to a directory <label>/seed_{run.seed}.'
                )
        seed_runs.append(run)
    scenario_methods = [list(by_label.values()) for by_label in scenarios.values()]
    joints = {methods[0][0].task: methods for methods in scenario_methods if methods[0][0].is_joint}
    incremental_tasks = {run.task for run in runs if not run.is_joint}
    sections = []
    title_counts: Counter[str] = Counter()
    for methods in scenario_methods:
        first_run = methods[0][0]
        if first_run.is_joint and first_run.task in incremental_tasks:
            continue
        joint_rows = [Row(seed_runs) for seed_runs in joints.get(first_run.task, [])]
        rows = [
            Row(seed_runs, name)
            for seed_runs in methods
            if not first_run.is_joint
            for name in _list_variants(seed_runs)
        ]
        section = Section(first_run.records, rows + joint_rows)
        for row in section.rows:
            row.joint = row if row.is_joint else _find_matching_joint(row, joint_rows)
            row.metrics = _compute_metrics(row, section.groups)
        title = _format_title(section)
        title_counts[title] += 1  # Other data, or another class order, can give the same title.
        section.title = title if title_counts[title] == 1 else f'{title} ({title_counts[title]})'
        sections.append(section)
    return sections


def _list_variants(runs: Sequence[Run]) -> list[str | None]:
    names = [run.records[-1].get('variants', {}) for run in runs]
    return [None, *(name for name in names[0] if all(name in run_names for run_names in names))]


def _find_matching_joint(row: Row, joints: Sequence[Row]) -> Row | None:
    """Return the joint training whose parameter count is nearest to that of the row's first step."""

    def count_parameters(item: Row) -> int:
        return item.runs[0].records[0].get('parameters') or 0

    return min(joints, key=lambda joint: abs(count_parameters(joint) - count_parameters(row)), default=None)


def _compute_metrics(row: Row, groups: dict[str, list[str]]) -> dict[str, Statistic]:
    joint_ap = row.joint.compute_mean_ap(groups['all']) if row.joint else None
    per_seed = []
    for run in row.runs:
        record = row.get_last_record(run)
        group_aps = record['segm_mAP']
        if row.is_joint:
            group_aps = {
                group: compute_mean(map(record['per_class'].get, names)) for group, names in groups.items()
            }
        seconds = [step_record.get('train_seconds') for step_record in run.records]
        per_seed.append(
            {
                **{group: group_aps[group] for group in GROUPS},
                'ratio_to_joint': group_aps['all'] / joint_ap
                if joint_ap and group_aps['all'] is not None
                else None,
                'forgetting': record.get('forgetting', {}).get('all'),
                'parameters': record.get('parameters'),
                'train_seconds': None if None in seconds else sum(filter(None, seconds)),
                'inference_seconds': record.get('inference_seconds'),
            }
        )
    return {key: Statistic.from_values(metrics[key] for metrics in per_seed) for key in per_seed[0]}


def _format_title(section: Section) -> str:
    """Return a title such as 'Split 12-2 of back_bumper, back_glass, ..., wheel'."""
    records = section.records
    classes, steps = section.groups['all'], records[-1]['step'] + 1
    sizes = [len(record['classes']) for record in records]
    num_updated = len({name for record in records for name in record.get('updated_classes', ())})
    if records[0]['step']:
        split = f'{len(classes) - sum(sizes)} known classes + ' + '-'.join(map(str, sizes))
    elif steps == 1:
        split = 'Joint training'
    else:
        split = 'Split ' + '-'.join(map(str, sizes[:2] if len(set(sizes[1:])) == 1 else sizes))
    names = ', '.join(classes if len(classes) <= 3 else [*classes[:2], '...', classes[-1]])
    return f'{split} of {names}' + f', {num_updated} updated' * bool(num_updated)
