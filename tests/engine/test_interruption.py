import fcntl
import json
import os
import re
import resource
import shutil
import signal

import pytest
import tiny
import torch
from engine import runs
from filelock import FileLock

from mmcis.checkpoints import storage
from mmcis.engine.work_dir import WorkDir
from mmcis.models.detectors.mask_rcnn import IncrementalMaskRCNN
from mmcis.utils.errors import InputError, TrainingDivergedError

KILL_POINTS = {
    'ykd': ['0: base 3', '1: writing step_1.pth', '2: increment 3'],
    'mma': ['1: increment 3', '1: wrote results.json'],
    'retain': ['1: evaluating', '2: increment 3'],
    'multi_teacher': ['1: expert 3', '1: increment 3', '2: increment 1'],
    'extend': ['2: increment 3', '2: writing results.json'],
}


def list_iterations(events):
    return [event for event in events if re.fullmatch(r'\d: \w+ \d+', event)]


def list_unsaved_iterations(events):
    """List the iterations that began after the last complete checkpoint."""
    saves = [index for index, event in enumerate(events) if re.search(r'wrote step_\d(_\w+)?\.pth', event)]
    return list_iterations(events[max(saves, default=0) :])


def check_repeated_kills(directory, method, select_kill_points, **overrides):
    """Kill one run at each chosen event in turn, and compare it with an uninterrupted one."""
    reference = runs.run_in_process(
        runs.train_job, runs.build_config(method, directory / 'reference', **overrides)
    )
    cfg = runs.build_config(method, directory / 'killed', resume=True, **overrides)
    events, pending_iterations = (
        select_kill_points(list(dict.fromkeys(reference.events))),
        list_iterations(reference.events),
    )
    for event in [*events, None]:
        process = runs.run_in_process(runs.train_job, cfg, kill_point=event)
        completed_iterations = list_iterations(process.events)
        assert completed_iterations == pending_iterations[: len(completed_iterations)], (
            f'the run before {event} lost saved iterations'
        )
        pending_iterations = pending_iterations[
            len(completed_iterations) - len(list_unsaved_iterations(process.events)) :
        ]
        for path in (directory / 'killed').rglob('*.pth'):
            storage.load(path)
        for path in (directory / 'killed').glob('*.json'):
            json.loads(path.read_bytes())
    assert pending_iterations == []
    runs.assert_same_run(directory / 'reference', directory / 'killed')
    assert not [*(directory / 'killed').rglob('*.partial'), *(directory / 'killed').glob('resume')]
    assert (directory / 'killed/report.html').exists()
    return events


@pytest.mark.parametrize('method', runs.METHODS)
def test_resumed_run_matches_uninterrupted_run(tmp_path, method):
    check_repeated_kills(tmp_path, method, lambda events: KILL_POINTS[method])
    if method == 'extend':
        assert runs.read_metrics(tmp_path / 'killed')[-1]['segm_mAP']['base'] > 0.1


@pytest.mark.slow
@pytest.mark.parametrize('method', runs.METHODS)
def test_run_resumes_from_every_kill_point(tmp_path, method):
    def select_kill_points(events):
        # Until the step's result is written, a resumed run repeats all that follows its evaluation.
        return [
            event
            for event in events
            if not re.search(r'wrote .*(\.py|\.html|[\ds]\.json)$', event) or 'results' in event
        ]

    events = check_repeated_kills(tmp_path, method, select_kill_points, default_hooks__report__images=0)
    print(f'{method}: {len(events)} kill points')
    assert len(events) >= (15 if method == 'extend' else 30)


def test_resuming_restores_momentum_warm_up_and_accumulation_with_workers_and_amp(tmp_path):
    optimizer = dict(type='SGD', momentum=0.9)
    phase_cfg = dict(iters=7, lr=0.01, warmup=dict(iters=6), decay=[0.8], _delete_=True)
    phase_cfg['optim_wrapper'] = dict(optimizer=optimizer, accumulative_counts=2)
    # The checkpoint that is due after iteration 3 waits for the update in iteration 4.
    options = dict(max_iters=None, schedule__base=phase_cfg, default_hooks__checkpoint__interval=3)
    options |= dict(scenario__split='6', train_dataloader__num_workers=1, amp='bfloat16')
    check_repeated_kills(tmp_path, 'ykd', lambda events: ['0: base 6', '0: writing step_0.pth'], **options)


def train_with_lock(cfg, path):
    """Every worker inherits the lock, and the system releases it when the last one exits."""
    fcntl.flock(os.open(path, os.O_CREAT), fcntl.LOCK_EX)
    runs.train(cfg)


def test_workers_exit_when_run_is_killed(tmp_path):
    cfg = runs.build_config('ykd', tmp_path / 'run', max_iters=30, train_dataloader__num_workers=2)
    runs.run_in_process(train_with_lock, cfg, tmp_path / 'lock', kill_point='0: base 3')
    FileLock(tmp_path / 'lock').acquire(timeout=30)


def test_resume_reuses_random_seed(tmp_path):
    options = dict(scenario__split='6', resume=True)
    cfg = runs.build_config('ykd', tmp_path / 'killed', randomness__seed=None, **options)
    runs.run_in_process(runs.train_job, cfg, kill_point='0: base 3')
    runs.run_in_process(runs.train_job, cfg)
    seed = json.loads((tmp_path / 'killed/results.json').read_text())['seed']
    runs.run_in_process(
        runs.train_job, runs.build_config('ykd', tmp_path / 'reference', randomness__seed=seed, **options)
    )
    runs.assert_same_run(tmp_path / 'reference', tmp_path / 'killed')


def train_until_disk_is_full(cfg):
    """After the first resume checkpoint, no file can grow to that size."""
    save = WorkDir.save_resume_checkpoint

    def save_and_limit_size(work_directory, phase, state):
        save(work_directory, phase, state)
        size = work_directory.get_resume_checkpoint_path(phase).stat().st_size
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size // 2,) * 2)

    WorkDir.save_resume_checkpoint = save_and_limit_size
    runs.train(cfg)


def test_full_disk_keeps_last_checkpoint(tmp_path):
    cfg = runs.build_config(
        'ykd', tmp_path, scenario__split='6', default_hooks__checkpoint__interval=1, resume=True
    )
    error = runs.TrainingProcess(train_until_disk_is_full, cfg).wait().error
    assert re.match(r'InputError: Cannot write .*step_0_base.pth: File too large.*--resume', error)
    assert [path.name for path in (tmp_path / 'resume').iterdir()] == ['step_0_base.pth']
    assert list_iterations(runs.run_in_process(runs.train_job, cfg).events) == ['0: base 2', '0: base 3']


@pytest.mark.parametrize('value', ['nan', 'inf'])
def test_non_finite_loss_stops_run_without_saving(tmp_path, monkeypatch, value):
    loss, calls = IncrementalMaskRCNN.loss, []

    def compute_non_finite_loss(*args):
        calls.append(terms := loss(*args))
        return terms | {'loss_kd_cls': terms['loss_kd_cls'] + float(value)} if len(calls) == 5 else terms

    monkeypatch.setattr(IncrementalMaskRCNN, 'loss', compute_non_finite_loss)
    with pytest.raises(
        TrainingDivergedError, match=rf'step 1 \(increment\), at iteration 2: loss_kd_cls is {value}\.'
    ):
        runs.train(runs.build_config('ykd', tmp_path, default_hooks__checkpoint__interval=1))
    assert [path.name for path in tmp_path.glob('*.pth')] == ['step_0.pth']
    assert storage.load(tmp_path / 'resume/step_1_increment.pth')['iters_done'] == 1


def test_non_finite_gradient_stops_run_without_saving(tmp_path, monkeypatch):
    def compute_loss_with_nan_gradient(self, *args, loss=IncrementalMaskRCNN.loss):
        return loss(self, *args) | {'loss_sqrt': torch.sqrt(0 * self.rpn_head.rpn_cls.bias).sum()}

    monkeypatch.setattr(IncrementalMaskRCNN, 'loss', compute_loss_with_nan_gradient)
    with pytest.raises(TrainingDivergedError, match='is no longer finite'):
        runs.train(runs.build_config('ykd', tmp_path, max_iters=1, default_hooks__checkpoint__interval=1))
    assert not list(tmp_path.rglob('*.pth'))


@pytest.fixture(scope='module')
def finished_run(tmp_path_factory):
    return runs.train(
        runs.build_config('ykd', tmp_path_factory.mktemp('run'), max_iters=1)
    ).work_directory.path


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        (dict(resume=False), "holds another run's results. Pass --resume"),
        (
            dict(scenario__split='2-1'),
            r"scenario.step 1: was \['triangle', 'diamond'\], is now \['triangle'\]",
        ),
        (dict(model__roi_head__bbox_head__fc_out_channels=64), 'fc_out_channels: was 128, is now 64'),
        (dict(method__teacher__losses__mask__loss_weight=2), 'mask.loss_weight: was 1.0, is now 2'),
        (dict(schedule__increment__lr=0.1), r'step 1 increment.optim_wrapper.optimizer.lr: was 0.0005'),
        (dict(randomness__seed=1), 'randomness.seed: was 0, is now 1'),
        (dict(train_dataloader__batch_size=4), 'total batch size: was 2, is now 4'),
        (dict(amp=True), 'amp: was False, is now True'),
    ],
)
def test_resume_with_changed_settings_is_rejected(finished_run, change, message):
    before = read_files(finished_run)
    with pytest.raises(InputError, match=message):
        runs.train(runs.build_config('ykd', finished_run, **dict(max_iters=1, resume=True) | change))
    assert read_files(finished_run) == before


def test_resuming_finished_run_with_moved_data_changes_nothing(finished_run, tmp_path):
    before, moved = (
        read_files(finished_run),
        shutil.copytree(tiny.get_shapes_dataset(24, 5), tmp_path / 'moved'),
    )
    options = dict(data=moved, default_hooks__checkpoint__interval=7, train_dataloader__num_workers=3)
    runs.train(runs.build_config('ykd', finished_run, max_iters=1, resume=True, **options))
    assert read_files(finished_run) == before


def test_checkpoint_of_unknown_origin_is_not_resumed(finished_run, tmp_path):
    shutil.copy(finished_run / 'step_0.pth', tmp_path)
    with pytest.raises(InputError, match=r'step_0\.pth was not written by mmcis'):
        runs.train(runs.build_config('ykd', tmp_path, max_iters=1, resume=True))


def test_work_dir_is_locked_until_its_run_is_killed(tmp_path):
    cfg = runs.build_config(
        'ykd', tmp_path, max_iters=None, resume=True, default_hooks__checkpoint__interval=10**6
    )
    first = runs.TrainingProcess(runs.train_job, cfg)
    try:
        runs.wait_until(lambda: '0: base 1' in first.events)
        with pytest.raises(InputError, match='Another run is using'):
            runs.train(runs.build_config('ykd', tmp_path, resume=True))
    finally:
        first.kill()
    assert len(runs.train(runs.build_config('ykd', tmp_path, max_iters=1, scenario__split='6')).records) == 1
