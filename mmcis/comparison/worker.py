"""The process that trains one run of a comparison. `run_jobs` sends it the job on standard input."""

import pickle
import signal
import sys

from filelock import FileLock

from mmcis.comparison.training import Job
from mmcis.config import load_config
from mmcis.utils.errors import exit_on_user_error
from mmcis.utils.memory import configure_malloc, freeze_gc_after_imports


def train_job(job: Job) -> None:
    with freeze_gc_after_imports():
        from mmcis.engine.runner import ScenarioRunner

    job.work_dir.parent.mkdir(parents=True, exist_ok=True)
    # A comparison that got SIGKILL leaves its workers running. Wait for this run's.
    with FileLock(job.work_dir.with_name(f'.{job.work_dir.name}.lock')):
        ScenarioRunner.from_cfg(load_config(job.config, job.options, str(job.work_dir))).train()


if __name__ == '__main__':
    # Ctrl-C reaches the comparison too, which reports it: exit without a traceback.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    configure_malloc()
    with exit_on_user_error():
        train_job(pickle.load(sys.stdin.buffer))
