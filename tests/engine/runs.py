"""A short run of each method, in this process or in one that logs its events and can be killed."""

import json
import multiprocessing
import os
import pkgutil
import signal
import socket
import tempfile
import time
from pathlib import Path
from unittest import mock

import tiny
import tiny_yolact

from mmcis.engine.evaluator import StepEvaluator
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.work_dir import WorkDir

#: A model that has learned four of the six shapes, so that its APs are not all zero.
TRAINED_CHECKPOINT = tiny.ROOT / 'tests/fixtures/format_1/mask_rcnn.pth'
MMA_OPTIONS = dict(method__teacher__shared_features=False, method__branch=None)
METHODS = {
    'ykd': (tiny.YKD, {}),
    'mma': (tiny.YKD, MMA_OPTIONS),
    'retain': (tiny.CONFIGS / 'retain/retain_shapes_2-2.py', {}),
    'multi_teacher': (tiny_yolact.MULTI_TEACHER, tiny_yolact.TINY),
    'extend': (tiny.YKD, dict(scenario__extend=str(TRAINED_CHECKPOINT))),
}
TIMING_KEYS = ('train_seconds', 'inference_seconds')


def build_config(method, work_dir, **overrides):
    """Three iterations a phase, a resume checkpoint after two, and an odd number of images to evaluate."""
    path, options = METHODS[method]
    defaults = dict(
        data=tiny.get_shapes_dataset(24, 5),
        default_hooks__checkpoint__interval=2,
        default_hooks__report__images=1,
    )
    cfg = tiny.build_config(work_dir, path, **defaults | options | overrides)
    if method == 'extend':
        del cfg.scenario['split']
    return cfg


def train(cfg):
    runner = ScenarioRunner.from_cfg(cfg)
    runner.train()
    return runner


def read_metrics(work_dir):
    steps = json.loads(Path(work_dir, 'results.json').read_text())['steps']
    return [{key: value for key, value in record.items() if key not in TIMING_KEYS} for record in steps]


def assert_same_run(first, second):
    names = sorted(path.name for path in first.glob('step_*.pth'))
    assert names and names == sorted(path.name for path in second.glob('step_*.pth'))
    for name in names:
        tiny.assert_same_weights(tiny.load_state_dict(first / name), tiny.load_state_dict(second / name))
    assert read_metrics(first) == read_metrics(second)


class TrainingProcess:
    """Runs `job(*args)` on the CPU, in a process forked from one that has done the slow imports.

    It logs each event, and receives SIGKILL at the one named `kill_point`.
    """

    def __init__(self, job, *args, kill_point=None, env=None):
        context = multiprocessing.get_context('forkserver')
        context.set_forkserver_preload(
            [
                'mmcis.engine.runner',
                'mmcis.models',
                'mmdet.datasets',
                'mmdet.engine',
                'torch._dynamo',
                'pytest',
            ]
        )
        self.event_log = tempfile.NamedTemporaryFile()  # noqa: SIM115
        # pytest's own name for a test module cannot be imported.
        job = f'engine.{job.__module__.rpartition(".")[2]}:{job.__name__}'
        self.process = context.Process(
            target=_run_job, args=(job, args, self.event_log.name, kill_point, env or {})
        )
        with mock.patch.dict(os.environ, CUDA_VISIBLE_DEVICES=''):
            self.process.start()

    def wait(self):
        self.process.join(300)
        self.kill()
        return self

    def kill(self):
        self.process.kill()
        self.process.join()

    def _read_log(self, entry_type):
        lines = map(json.loads, Path(self.event_log.name).read_text().splitlines())
        return [value for key, value in lines if key == entry_type]

    events = property(lambda self: self._read_log('event'))
    result = property(lambda self: self._read_log('result')[0])
    error = property(lambda self: ''.join(self._read_log('error')))
    killed = property(lambda self: self.process.exitcode == -signal.SIGKILL)


def run_in_process(job, *args, **options):
    process = TrainingProcess(job, *args, **options).wait()
    assert process.killed if options.get('kill_point') else process.process.exitcode == 0, process.error
    return process


def find_free_port():
    with socket.socket() as listener:
        listener.bind(('127.0.0.1', 0))
        return listener.getsockname()[1]


def run_on_two_ranks(job, *args, kill_point=None):
    """Start the ranks as torchrun would. If rank 0 is killed, rank 1 is killed next."""
    env = dict(
        MASTER_ADDR='127.0.0.1', MASTER_PORT=str(find_free_port()), WORLD_SIZE='2', GLOO_SOCKET_IFNAME='lo'
    )
    ranks = [
        TrainingProcess(
            job,
            *args,
            kill_point=None if rank else kill_point,
            env=dict(env, RANK=f'{rank}', LOCAL_RANK=f'{rank}'),
        )
        for rank in range(2)
    ]
    ranks[0].wait()
    ranks[1].kill() if kill_point else ranks[1].wait()
    return ranks


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def train_job(cfg):
    train(cfg)


def _run_job(job, args, event_log, kill_point, env):
    os.environ.update(env)
    descriptor = os.open(event_log, os.O_WRONLY | os.O_APPEND)

    def log(entry_type, value):
        os.write(descriptor, json.dumps([entry_type, value]).encode() + b'\n')

    def emit(event, before_kill=lambda: None):
        log('event', event)
        if event == kill_point:
            before_kill()
            os.kill(os.getpid(), signal.SIGKILL)

    _install_event_hooks(emit)
    try:
        log('result', pkgutil.resolve_name(job)(*args))
    except Exception as error:
        log('error', f'{type(error).__name__}: {error}')
        raise


def _install_event_hooks(emit):
    """Call `emit` at each iteration, in and after each write, before pruning, and during evaluation."""
    state = dict(step='start')

    def call_before(owner, name, action):
        original = getattr(owner, name)
        setattr(owner, name, lambda *args: (action(*args), original(*args))[1])

    def replace(source, path):
        template = f'{state["step"]}: {{}} {path.name}'
        if source.suffix == '.partial':
            emit(template.format('writing'), lambda: os.truncate(source, source.stat().st_size // 2))
        os.replace(source, path)
        if 'staging' not in path.parts:
            emit(template.format('wrote'))

    def predict(*args, original=StepEvaluator.predict):
        for index, sample in enumerate(original(*args)):
            if index == 2:
                emit(f'{state["step"]}: evaluating')
            yield sample

    Path.replace, StepEvaluator.predict = replace, predict
    call_before(ScenarioRunner, '_run_step', lambda runner: state.update(step=runner.step))
    call_before(
        PhaseLoop, 'run_iter', lambda loop, _: emit(f'{loop.phase.step}: {loop.phase.name} {loop.iter + 1}')
    )
    call_before(WorkDir, 'remove_resume_checkpoints', lambda *_: emit(f'{state["step"]}: pruning'))
