"""Two real gloo processes on the CPU."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from threading import Timer

import pytest
import tiny
from engine import runs
from filelock import FileLock
from mmengine.dist import get_rank

from mmcis.engine import base_cache
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.testing import evaluate_checkpoint
from mmcis.models.detectors.mask_rcnn import IncrementalMaskRCNN
from mmcis.utils.dist import init_distributed

KILL_POINTS = {'multi_teacher': '1: expert 3', 'mma': '1: writing step_1.pth', 'retain': '2: increment 3'}


def build_distributed_config(method, work_dir, **overrides):
    return runs.build_config(method, work_dir, launcher='pytorch', resume=True, **overrides)


def train_with_empty_batches(cfg):
    """Rank 1 has no object in each phase's first two batches. Return the rank's images and results."""
    observations = dict(weights=[], images=[])
    run_iter, train_phase = PhaseLoop.run_iter, ScenarioRunner.train_phase

    def run_iter_without_objects(loop, batch):
        observations['images'].append([sample.img_id for sample in batch['data_samples']])
        if get_rank() == 1 and loop.iter < 2:
            for sample in batch['data_samples']:
                sample.gt_instances = sample.gt_instances[:0]
        run_iter(loop, batch)

    def train_and_hash_weights(runner, name, detector):
        train_phase(runner, name, detector)
        content = b''.join(tensor.numpy().tobytes() for tensor in detector.state_dict().values())
        observations['weights'].append(hashlib.sha256(content).hexdigest())

    PhaseLoop.run_iter, ScenarioRunner.train_phase = run_iter_without_objects, train_and_hash_weights
    return observations | dict(metrics=[record['per_class'] for record in runs.train(cfg).records])


def evaluate(cfg, checkpoint):
    return evaluate_checkpoint(cfg, checkpoint)['steps'][0]


@pytest.mark.parametrize('method', runs.METHODS)
def test_two_ranks_agree_and_resume(tmp_path, method):
    # A BatchNorm that trains gathers different statistics on each rank.
    options = dict(model__backbone__norm_eval=False) if method == 'multi_teacher' else {}
    options['randomness__diff_rank_seed'] = True
    first, second = runs.run_on_two_ranks(
        train_with_empty_batches, build_distributed_config(method, tmp_path / 'reference', **options)
    )
    assert first.error == second.error == ''
    assert first.result['weights'] == second.result['weights']
    assert first.result['metrics'] == second.result['metrics']
    assert not set(first.result['images'][0]) & set(second.result['images'][0])
    assert any('writing' in event for event in first.events)
    assert not any('writing' in event or 'pruning' in event for event in second.events)
    assert len(list((tmp_path / 'reference').rglob('*.log'))) == 1

    cfg, event = (
        build_distributed_config(method, tmp_path / 'killed', **options),
        KILL_POINTS.get(method, '2: increment 3'),
    )
    assert runs.run_on_two_ranks(train_with_empty_batches, cfg, kill_point=event)[0].killed
    first, second = runs.run_on_two_ranks(train_with_empty_batches, cfg)
    assert first.error == second.error == ''
    assert next(event for event in first.events if not event.startswith('start')).endswith(' 3')
    runs.assert_same_run(tmp_path / 'reference', tmp_path / 'killed')


def test_two_ranks_evaluate_like_one(tmp_path):
    reference = runs.run_in_process(
        evaluate, runs.build_config('ykd', tmp_path / 'one'), runs.TRAINED_CHECKPOINT
    ).result
    assert reference['segm_mAP']['all'] > 0.1
    for rank in runs.run_on_two_ranks(
        evaluate, build_distributed_config('ykd', tmp_path / 'two'), runs.TRAINED_CHECKPOINT
    ):
        assert rank.result['per_class'] == reference['per_class']
    assert runs.read_metrics(tmp_path / 'two') == runs.read_metrics(tmp_path / 'one')
    assert len(list((tmp_path / 'two').glob('results*'))) == 1


def train_with_infinite_loss(cfg):
    def compute_loss(*args, loss=IncrementalMaskRCNN.loss):
        terms = loss(*args)
        return terms | {'loss_mask': terms['loss_mask'] + (float('inf') if get_rank() else 0)}

    IncrementalMaskRCNN.loss = compute_loss
    runs.train(cfg)


def test_one_ranks_infinite_loss_stops_both(tmp_path):
    cfg = build_distributed_config('ykd', tmp_path, default_hooks__checkpoint__interval=1)
    for rank in runs.run_on_two_ranks(train_with_infinite_loss, cfg):
        assert 'step 0 (base), at iteration 1: loss_mask is inf.' in rank.error
    assert not list(tmp_path.rglob('*.pth'))


def test_rejected_work_dir_stops_both_ranks(tmp_path):
    (tmp_path / 'results.json').write_text('{}')
    for rank in runs.run_on_two_ranks(runs.train_job, build_distributed_config('ykd', tmp_path)):
        assert 'results.json was not written by mmcis' in rank.error


def test_two_ranks_reuse_cached_base_step(tmp_path):
    options = dict(base_cache=str(tmp_path / 'cache'), scenario__split='6')
    for name, trains in (('first', True), ('second', False)):
        for rank in runs.run_on_two_ranks(
            runs.train_job, build_distributed_config('ykd', tmp_path / name, **options)
        ):
            assert rank.error == ''
            assert ('0: base 1' in rank.events) == trains
    runs.assert_same_run(tmp_path / 'first', tmp_path / 'second')


def test_sync_batch_norm_trains_on_a_cpu_as_plain_batch_norm(tmp_path):
    options = dict(model__backbone__norm_cfg=dict(_delete_=True, type='SyncBN'), scenario__split='4-2')
    runs.train(runs.build_config('ykd', tmp_path / 'one', **options))
    for rank in runs.run_on_two_ranks(
        runs.train_job, build_distributed_config('ykd', tmp_path / 'two', **options)
    ):
        assert rank.error == ''
    assert len(runs.read_metrics(tmp_path / 'one')) == len(runs.read_metrics(tmp_path / 'two')) == 2


def wait_for_base_step(cfg, path):
    """Rank 0 finds the base step locked, and the lock is held for longer than the group's timeout."""
    init_distributed(cfg)
    base_cache.LOCK_TIMEOUT_SECONDS = 0.2
    if get_rank() == 0:
        other_run_lock = FileLock(base_cache.get_lock_path(path), thread_local=False)
        other_run_lock.acquire()
        Timer(25, other_run_lock.release).start()
    return base_cache.load_or_train(path, tiny.build_model(), lambda: 7.0)


@pytest.mark.slow
def test_waiting_for_base_step_does_not_time_out(tmp_path):
    cfg = build_distributed_config('ykd', tmp_path, env_cfg__dist_cfg__timeout=15)
    assert [rank.result for rank in runs.run_on_two_ranks(wait_for_base_step, cfg, tmp_path / 'a.pth')] == [
        7,
        7,
    ]


#: Starts the tasks on this machine, with the variables that Slurm gives them.
SRUN = """#!{python}
import os, subprocess, sys
arguments = sys.argv[1:]
tasks = int(next(argument for argument in arguments if argument.startswith('--ntasks=')).split('=')[1])
command = arguments[arguments.index('-u') - 1 :]
env = dict(os.environ, SLURM_NTASKS=str(tasks), SLURM_NODELIST='node[1]')
envs = [dict(env, SLURM_PROCID=str(rank), SLURM_LOCALID=str(rank)) for rank in range(tasks)]
ranks = [subprocess.Popen(command, env=rank_env) for rank_env in envs]
sys.exit(any([rank.wait() for rank in ranks]))
"""
MIM = [Path(sys.executable).with_name('mim'), 'train', 'mmcis', tiny.YKD]
# Under today's click, mim fails without --srun-args.
SLURM = ['--launcher', 'slurm', '--partition', 'any', '--gpus-per-node', '2', '--srun-args', '']
COMMANDS = {
    'mim pytorch': [*MIM, '--gpus', '2', '--launcher', 'pytorch', '--work-dir', 'run'],
    'mim slurm': [*MIM, '--gpus', '2', *SLURM, '--work-dir', 'run'],
    'dist_train.sh': ['bash', tiny.ROOT / 'tools/dist_train.sh', tiny.YKD, '2', '--work-dir', 'run'],
    'slurm_train.sh': ['bash', tiny.ROOT / 'tools/slurm_train.sh', 'any', 'job', tiny.YKD, 'run'],
}
SHORT_SCHEDULE = dict(max_iters=None, schedule__base__iters=6, schedule__increment__iters=4)


def build_environment(directory):
    for name, text in dict(
        srun=SRUN.format(python=sys.executable), scontrol='#!/bin/sh\necho 127.0.0.1\n'
    ).items():
        (directory / name).write_text(text)
        (directory / name).chmod(0o755)
    port = str(runs.find_free_port())
    env = dict(os.environ, PATH=f'{directory}:{os.environ["PATH"]}', PYTHON=sys.executable, GPUS='2')
    return env | dict(PORT=port, MASTER_PORT=port, CUDA_VISIBLE_DEVICES='', GLOO_SOCKET_IFNAME='lo')


def assert_trained_at_twice_the_batch(work_dir):
    schedule = json.loads((work_dir / 'run.json').read_text())['schedule']
    assert [phase['iters'] for phase in schedule.values()] == [3, 2, 2]
    assert schedule['step 0 base']['optim_wrapper']['optimizer']['lr'] == pytest.approx(2e-3 * 2**0.5)
    assert [record['step'] for record in runs.read_metrics(work_dir)] == [0, 1, 2]


@pytest.mark.parametrize(
    'name',
    [name if name == 'mim pytorch' else pytest.param(name, marks=pytest.mark.slow) for name in COMMANDS],
)
def test_launcher_trains_on_two_ranks(tmp_path, name):
    command = [*COMMANDS[name], *tiny.get_cli_options(**SHORT_SCHEDULE)]
    process = subprocess.run(
        command, cwd=tmp_path, env=build_environment(tmp_path), capture_output=True, text=True
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert_trained_at_twice_the_batch(tmp_path / 'run')


@pytest.mark.slow
def test_two_nodes_train_together(tmp_path):
    command = ['bash', tiny.ROOT / 'tools/dist_train.sh', tiny.YKD, '1', '--work-dir', tmp_path / 'run']
    command += tiny.get_cli_options(**SHORT_SCHEDULE)
    env = build_environment(tmp_path) | dict(NNODES='2')
    nodes = [subprocess.Popen(command, env=dict(env, NODE_RANK=str(node))) for node in range(2)]
    assert [node.wait() for node in nodes] == [0, 0]
    assert_trained_at_twice_the_batch(tmp_path / 'run')
