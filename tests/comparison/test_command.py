import csv
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from evaluation.synthetic_runs import parse_page

from mmcis.comparison.training import Job, Method, plan_jobs, run_jobs
from mmcis.datasets.shapes import write_shapes
from mmcis.evaluation.results import read_results
from mmcis.utils.errors import InputError

COMPARE = [sys.executable, str(Path(__file__).parents[2] / 'tools/compare.py')]
CONFIG = """
_base_ = 'mmcis::finetune/finetune_shapes_2-2.py'
scenario = dict(split='4-2', max_iters=2)
"""


@pytest.fixture
def project(tmp_path):
    write_shapes(tmp_path / 'data/shapes', train=6, val=3, size=64)
    (tmp_path / 'tiny.py').write_text(CONFIG)
    return tmp_path


def run_compare(project, *args):
    return subprocess.run([*COMPARE, *args], cwd=project, capture_output=True, text=True)


def read_csv_rows(directory):
    with open(directory / 'comparison.csv', encoding='utf-8-sig') as file:
        return {row['method']: row for row in csv.DictReader(file)}


def get_mtimes(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob('*.pth')}


def test_missing_runs_are_trained_and_changed_runs_are_skipped(project):
    out = project / 'out, [1]'
    common = ['tiny.py', '--seeds', '3', '--work-dir', out.name, '--jobs', '2']
    faster = ['--variant', 'faster', 'tiny.py']
    first = run_compare(project, *common, *faster, 'schedule.increment.lr=0.01')
    assert first.returncode == 0, first.stderr
    results = read_results(out / 'tiny/seed_3/results.json')
    assert (results['seed'], len(results['steps'])) == (3, 2)
    rows = read_csv_rows(out)
    assert list(rows) == ['tiny', 'faster'] and 'Split 4-2' in first.stdout
    assert float(rows['tiny']['train_seconds']) == sum(step['train_seconds'] for step in results['steps'])
    assert len(list(out.glob('base_steps/*.pth'))) == 1
    # Two methods, two steps and three images.
    assert parse_page((out / 'report.html').read_text('utf-8')).tags.count('img') == 12

    mtimes = get_mtimes(out)
    joint = ['--variant', 'joint', 'tiny.py', 'scenario.split=None']
    second = run_compare(project, *common, *faster, 'schedule.increment.lr=0.02', *joint)
    assert second.returncode == 1 and 'Traceback' not in second.stderr
    assert 'Cannot resume' in second.stderr and 'no table: faster/seed_3.' in second.stderr
    assert get_mtimes(out).items() > mtimes.items()
    assert list(read_csv_rows(out)) == ['tiny', 'joint']
    assert read_csv_rows(out)['joint']['scenario'] == rows['tiny']['scenario']


@pytest.mark.slow
def test_sigterm_stops_the_run_and_the_next_call_resumes_it(project):
    args = ['tiny.py', '--cfg-options', 'scenario.max_iters=20']
    directory = project / 'work_dirs/compare/tiny/seed_0'
    with subprocess.Popen([*COMPARE, *args], cwd=project, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and not (directory / 'step_0.pth').exists():
            time.sleep(0.01)
        process.send_signal(signal.SIGTERM)
    assert process.returncode == 1 and not (directory / 'step_1.pth').exists()
    mtimes = get_mtimes(directory)[directory / 'step_0.pth']
    again = run_compare(project, *args)
    assert again.returncode == 0 and 'Step 1 learns' in again.stderr
    assert get_mtimes(directory)[directory / 'step_0.pth'] == mtimes


def test_each_seed_and_method_has_its_own_job(project):
    methods = [Method('a', project / 'tiny.py'), Method('b', project / 'tiny.py', {'amp': False})]
    jobs = plan_jobs(methods, [5, 1, 5], project, {'amp': True})
    assert [(str(job), job.options['randomness.seed'], job.options['amp']) for job in jobs] == [
        ('a/seed_5', 5, True),
        ('b/seed_5', 5, False),
        ('a/seed_1', 1, True),
        ('b/seed_1', 1, False),
    ]


@pytest.mark.parametrize(
    ('label', 'config', 'options', 'message'),
    [
        ('Tiny', 'tiny.py', {}, '2 configs are called'),
        ('../up', 'tiny.py', {}, 'cannot name a directory'),
        ('base_steps', 'tiny.py', {}, 'cannot name a directory'),
        ('other', 'typo.py', {}, 'no config file'),
        ('other', 'tiny.py', {'randomness.seed': 1}, '--seeds'),
    ],
)
def test_bad_input_is_rejected_before_any_training(project, label, config, options, message):
    methods = [Method('tiny', project / 'tiny.py'), Method(label, project / config, options)]
    with pytest.raises(InputError, match=message):
        plan_jobs(methods, [0], project, {})


def test_concurrent_jobs_never_share_a_gpu_and_a_killed_job_fails_alone(tmp_path, monkeypatch):
    # mkdir fails if another running worker has the same GPU.
    worker = tmp_path / 'worker.sh'
    worker.write_text(
        '#!/bin/sh\nmkdir $CUDA_VISIBLE_DEVICES || exit 1\nsleep 0.05\nrmdir $CUDA_VISIBLE_DEVICES\n'
        'if grep -aq killed; then kill -9 $$; fi\n'
    )
    worker.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, 'executable', str(worker))
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '4,5,6')
    jobs = [Job(Path('a.py'), {}, Path(label)) for label in ('a', 'killed', *'bcdefg')]
    assert run_jobs(jobs, max_workers=3) == [jobs[1]]
