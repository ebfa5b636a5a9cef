"""Trains a comparison's runs, each in its own process."""

import os
import pickle
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from threading import Lock
from typing import Any

from mmcis.comparison.runs import BASE_CACHE_DIRECTORY
from mmcis.config import load_config
from mmcis.utils.errors import InputError

RESERVED_OPTIONS = ('work_dir', 'resume', 'randomness.seed')


@dataclass(frozen=True)
class Method:
    """A config to compare, with the options that apply only to it."""

    label: str
    config: Path
    options: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Job:
    config: Path
    options: dict[str, Any]
    work_dir: Path

    def __str__(self) -> str:
        return f'{self.work_dir.parent.name}/{self.work_dir.name}'


def plan_jobs(
    methods: Sequence[Method], seeds: Sequence[int], work_dir: Path, options: Mapping[str, Any]
) -> list[Job]:
    """Return a job per seed and method. Every config is loaded now, so that an error surfaces at once."""
    for label, count in Counter(method.label.casefold() for method in methods).items():
        if count > 1:
            raise InputError(f'{count} configs are called {label!r}. Name one with `--variant LABEL CONFIG`.')
    if any(not 0 <= seed < 2**32 for seed in seeds):
        raise InputError(f'--seeds must be between 0 and {2**32 - 1}, not {list(seeds)}.')
    for method in methods:
        if (
            not re.fullmatch(r'[^./\\\x00-\x1f][^/\\\x00-\x1f]{0,99}', method.label)
            or method.label == BASE_CACHE_DIRECTORY
        ):
            raise InputError(f'The label {method.label!r} cannot name a directory of runs. Choose another.')
        for key in RESERVED_OPTIONS:
            if key in options or key in method.options:
                raise InputError(f'`compare` sets `{key}` for each run. It takes --seeds and --work-dir.')
        load_config(method.config, {**options, **method.options})
    shared_options = {'base_cache': str(work_dir / BASE_CACHE_DIRECTORY), **options}
    # Ordered by seed, so that an interrupted comparison already has every method.
    return [
        Job(
            method.config,
            {**shared_options, **method.options, 'resume': True, 'randomness.seed': seed},
            work_dir / method.label / f'seed_{seed}',
        )
        for seed in dict.fromkeys(seeds)
        for method in methods
    ]


def run_jobs(jobs: Sequence[Job], max_workers: int = 1) -> list[Job]:
    """Run every job, and return those that failed. An exception, such as Ctrl-C, terminates all of them.

    Finished runs are resumed too: the runner then trains nothing, but rejects a config that has changed.
    A process pool would not do: it fails every job when one process is killed, as for lack of memory.
    """
    free_slots: SimpleQueue[int] = SimpleQueue()
    for slot in range(max_workers):
        free_slots.put(slot)
    processes: list[subprocess.Popen] = []
    start_lock, stopping = Lock(), False

    def run_job(job: Job) -> bool:
        slot = free_slots.get()
        try:
            with start_lock:
                if stopping:
                    return False
                print(f'[{len(processes) + 1}/{len(jobs)}] {job}', file=sys.stderr, flush=True)
                processes.append(process := _start_worker(slot, max_workers))
            process.communicate(pickle.dumps(job))
        finally:
            free_slots.put(slot)
        if process.returncode and not stopping:
            print(f'{job} failed with exit status {process.returncode}.', file=sys.stderr)
        return process.returncode == 0

    with ThreadPoolExecutor(max_workers) as executor:
        try:
            return [
                job for job, succeeded in zip(jobs, executor.map(run_job, jobs), strict=True) if not succeeded
            ]
        finally:
            with start_lock:
                stopping = True
                for process in processes:
                    process.terminate()


def _start_worker(slot: int, max_workers: int) -> subprocess.Popen:
    env = dict(os.environ)
    if max_workers > 1:
        env.setdefault('OMP_NUM_THREADS', str(max(1, (os.cpu_count() or 1) // max_workers)))
        if gpus := env.get('CUDA_VISIBLE_DEVICES'):
            env['CUDA_VISIBLE_DEVICES'] = gpus.split(',')[slot % len(gpus.split(','))]
    # Logs go to stderr, which leaves stdout to the tables; those of parallel runs only to their work dirs.
    return subprocess.Popen(
        [sys.executable, '-m', 'mmcis.comparison.worker'],
        stdin=subprocess.PIPE,
        stdout=2 if max_workers == 1 else subprocess.DEVNULL,
        env=env,
    )
