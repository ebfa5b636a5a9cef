"""A run's log and curves, and evaluation by `mim test`."""

import json
import multiprocessing
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from engine import runs
from fixtures import stock
from mmengine.logging import MessageHub
from mmengine.runner import LogProcessor

from mmcis.config.schedule import Phase
from mmcis.engine.progress import ProgressEstimator, ScenarioLogProcessor
from mmcis.engine.testing import evaluate_checkpoint
from mmcis.utils.errors import InputError

#: As in mmdet's default_runtime.py.
MMDET_RUNTIME = dict(
    log_processor=dict(type='LogProcessor', window_size=50, by_epoch=True),
    visualizer=dict(
        type='DetLocalVisualizer', vis_backends=[dict(type='LocalVisBackend')], name='visualizer'
    ),
    default_hooks__visualization=dict(type='DetVisualizationHook'),
    default_hooks__sampler_seed=dict(type='DistSamplerSeedHook'),
)


def read_single_file(directory, pattern):
    (path,) = directory.rglob(pattern)
    return path.read_text()


@pytest.mark.parametrize('runtime', [{}, MMDET_RUNTIME, MMDET_RUNTIME], ids=['ours', 'mmdet', 'mmdet again'])
def test_log_and_backend_separate_steps_and_phases(tmp_path, runtime):
    options = dict(max_iters=2, log_level='INFO', default_hooks__logger__interval=1, **runtime)
    runner = runs.train(runs.build_config('multi_teacher', tmp_path, **options))
    expected_phases = [(0, 'base'), (1, 'expert'), (1, 'increment'), (2, 'expert'), (2, 'increment')]
    lines = re.findall(
        r'Step (\d) of 0-2, (\w+), (\d+)% of all +\[(\d)/2\].* eta: (\S+)',
        log := read_single_file(tmp_path, '*.log'),
    )
    assert [(int(step), name) for step, name, *_ in lines[::2]] == expected_phases
    assert [int(percentage) for _, _, percentage, _, _ in lines] == list(range(10, 101, 10))
    assert lines[-1][-1] == '0:00:00'
    assert log.count('Results after step') == 3

    rows = [json.loads(line) for line in read_single_file(tmp_path, 'scalars.json').splitlines()]
    logged_metrics = [
        (row['step'], row['segm_mAP/all'], row['cost/parameters']) for row in rows if 'segm_mAP/all' in row
    ]
    assert logged_metrics == [
        (record['step'], record['segm_mAP']['all'], record['parameters']) for record in runner.records
    ]
    for step, name in expected_phases:
        assert [row['step'] for row in rows if f'step_{step}/{name}/loss' in row] == [1, 2]


def test_eta_covers_scenario_with_each_phases_iteration_time(monkeypatch):
    monkeypatch.setattr(LogProcessor, 'get_log_after_iter', lambda *args: ({}, ''))
    phase_specs = [
        (0, 'base', 100),
        (1, 'expert', 10),
        (1, 'increment', 20),
        (2, 'expert', 10),
        (2, 'increment', 30),
    ]
    phases = [Phase(*spec, {}, []) for spec in phase_specs]
    runner = SimpleNamespace(
        plan=SimpleNamespace(phases=phases),
        scenario=range(3),
        message_hub=MessageHub('eta'),
        progress_estimator=ProgressEstimator(),
    )
    processor, etas = ScenarioLogProcessor(), []
    for phase, num_iters_done, seconds in [(0, 50, 100), (1, 10, 10), (2, 5, 15)]:
        runner.train_loop = SimpleNamespace(phase=phases[phase], iter=num_iters_done - 1, seconds=seconds)
        processor.get_log_after_iter(runner, num_iters_done - 1, 'train')
        etas.append(runner.message_hub.get_info('eta'))
    assert etas == [120 * 2, 60 * 1, 45 * 3 + 10 * 1]


@pytest.fixture(scope='module')
def run_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp('run')
    runs.run_in_process(runs.train_job, runs.build_config('extend', directory))
    return directory


def test_mim_test_reproduces_metrics_of_run(run_directory, tmp_path, monkeypatch):
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    command = [
        Path(sys.executable).with_name('mim'),
        'test',
        'mmcis',
        tiny.YKD,
        '--checkpoint',
        run_directory / 'step_2.pth',
    ]
    command += ['--work-dir', tmp_path, *tiny.get_cli_options(data=tiny.get_shapes_dataset(24, 5))]
    subprocess.run(command, check=True)
    (tested,), trained = runs.read_metrics(tmp_path), runs.read_metrics(run_directory)[-1]
    assert trained['segm_mAP']['all'] > 0.1
    for key in ('step', 'classes', 'segm_mAP', 'segm_mAP_50', 'bbox_mAP', 'per_class', 'parameters'):
        assert tested[key] == trained[key]


@pytest.mark.filterwarnings('ignore:Multi-processing start method')
def test_evaluation_uses_configured_start_method(tmp_path):
    multiprocessing.set_start_method('forkserver', force=True)
    evaluate_checkpoint(runs.build_config('ykd', tmp_path), runs.TRAINED_CHECKPOINT)
    assert multiprocessing.get_start_method() == 'fork'


def test_evaluation_keeps_earlier_results(run_directory, tmp_path):
    with pytest.raises(InputError, match="holds a training run's results"):
        evaluate_checkpoint(runs.build_config('ykd', run_directory), run_directory / 'step_2.pth')
    for checkpoint in (runs.TRAINED_CHECKPOINT, run_directory / 'step_2.pth'):
        evaluate_checkpoint(runs.build_config('ykd', tmp_path), checkpoint)
    assert json.loads(read_single_file(tmp_path, 'results_*.json'))['steps'][0]['step'] == 1
    assert runs.read_metrics(tmp_path)[0]['step'] == 2


@pytest.mark.parametrize(
    'names', [['report', 'agreement', 'checkpoint', 'timer'], ['logger', 'runtime_info']]
)
def test_none_disables_a_default_hook(tmp_path, names):
    cfg = runs.build_config('extend', tmp_path, default_hooks__logger__interval=1)
    cfg.default_hooks.update(dict.fromkeys(names))
    runner = runs.train(cfg)
    hook_names = runner.get_hooks_info().lower()
    assert not [name for name in names if name.replace('_', '') in hook_names]
    assert (tmp_path / 'report.html').exists() == ('agreement' in runner.record) == ('report' not in names)


def test_mmdet_checkpoint_is_evaluated_as_step_0(tmp_path):
    _, path = stock.create_checkpoint(tmp_path / 'epoch_1.pth', 'fpn')
    data = shutil.copytree(tiny.get_shapes_dataset(24, 5), tmp_path / 'data')
    (data / 'val.json').write_text((data / 'val.json').read_text().replace('circle', stock.CLASSES[0]))
    (record,) = evaluate_checkpoint(runs.build_config('ykd', tmp_path / 'out', data=data), path)['steps']
    assert (record['step'], tuple(record['classes'])) == (0, stock.CLASSES)
    assert record['per_class'][stock.CLASSES[0]] is not None
