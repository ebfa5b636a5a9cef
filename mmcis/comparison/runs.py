"""Finished runs, as read from their `results.json`."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmcis.evaluation.results import Record, get_subject_classes, read_results
from mmcis.utils.errors import InputError

#: The directory, in a comparison's work dir, of the base steps that its runs share.
BASE_CACHE_DIRECTORY = 'base_steps'


@dataclass(frozen=True)
class Run:
    label: str
    work_dir: Path
    results: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> Run:
        """Read a `results.json`. In a comparison's `<label>/seed_<n>/`, the path gives the label."""
        results = read_results(path)
        directory = path.resolve().parent
        in_comparison = re.fullmatch(r'seed_\d+', directory.name)
        return cls(
            directory.parent.name if in_comparison else str(results.get('name', directory.name)),
            directory,
            results,
        )

    @property
    def records(self) -> list[Record]:
        return self.results['steps']

    @property
    def seed(self) -> Any:
        return self.results.get('seed')

    @property
    def is_finished(self) -> bool:
        return bool(self.records) and self.records[-1]['step'] + 1 >= self.results.get('planned_steps', 0)

    @property
    def is_joint(self) -> bool:
        return self.records[-1]['step'] == 0

    @cached_property
    def settings(self) -> dict[str, Any]:
        """The content of `run.json`, without the seed. Empty where there is no such file."""
        path = self.work_dir / 'run.json'
        try:
            settings = dict(json.loads(path.read_bytes())) if path.exists() else {}
        except (TypeError, ValueError) as error:
            raise InputError(f'{path} is corrupt: {error}') from error
        settings.get('randomness', {}).pop('seed', None)
        return settings

    def has_same_settings(self, other: Run) -> bool:
        if self.settings.get('format_version') == other.settings.get('format_version'):
            return self.settings == other.settings
        from mmcis.checkpoints.migration import migrate_config  # Loads torch.

        first, second = (migrate_config(run.settings) | {'format_version': None} for run in (self, other))
        return first == second

    @cached_property
    def task(self) -> tuple[Any, frozenset[str]]:
        """The data and the classes. A joint run is the upper bound of the runs that share its task."""
        data = tuple(self.settings.get(f'{split}_dataloader', {}).get('data') for split in ('train', 'val'))
        return data, frozenset(self.records[-1]['per_class'])

    @cached_property
    def steps(self) -> tuple[tuple[int, frozenset[str]], ...]:
        return tuple((record['step'], frozenset(get_subject_classes(record))) for record in self.records)


def find_runs(paths: Iterable[Path]) -> list[Run]:
    """Read the runs in `results.json` files, in work dirs, and in directories of work dirs."""
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
        elif nested_files := sorted(
            f for f in path.rglob('results.json') if BASE_CACHE_DIRECTORY not in f.relative_to(path).parts
        ):
            files += [path / 'results.json'] if path / 'results.json' in nested_files else nested_files
        else:
            raise InputError(f'There is no results.json in {path}.')
    return [Run.read(file) for file in dict.fromkeys(file.resolve() for file in files)]
