import json
import shutil

import pytest
import tiny
import torch
from engine import runs
from mmengine.hooks import Hook
from PIL import Image

from mmcis.engine.identity import get_base_step_key
from mmcis.engine.plan import build_plan
from mmcis.registry import HOOKS


@HOOKS.register_module(force=True)
class WeightPerturbationHook(Hook):
    def after_train_iter(self, runner, **batch):
        tiny.perturb_weights(runner.model)


def get_key(method='ykd', world_size=1, device='cpu', **overrides):
    cfg = runs.build_config(method, 'unused', **overrides)
    return get_base_step_key(build_plan(cfg, world_size), device)


@pytest.fixture(scope='module')
def default_key():
    return get_key()


@pytest.mark.parametrize(
    'equivalent_options',
    [
        dict(method='mma'),
        dict(method='retain'),
        dict(scenario__split='2-4'),
        dict(schedule__increment__lr=0.5),
        dict(model__test_cfg__rcnn__score_thr=0.5),
        dict(val_dataloader__dataset__indices=3),
        dict(default_hooks__checkpoint__interval=9, train_dataloader__num_workers=2),
    ],
    ids=lambda options: next(iter(options)),
)
def test_key_ignores_settings_of_later_steps(default_key, equivalent_options):
    assert get_key(**equivalent_options) == default_key


@pytest.mark.parametrize(
    'different_options',
    [
        dict(model__roi_head__bbox_head__fc_out_channels=64),
        dict(model__train_cfg__rcnn__sampler__num=47),
        dict(model__data_preprocessor__mean=[0, 0, 0]),
        dict(data=tiny.get_shapes_dataset(25, 5)),
        {'train_dataloader.dataset.pipeline.3.prob': 0.4},
        dict(train_dataloader__oversample_thr=0.5),
        dict(train_dataloader__batch_size=4),
        dict(train_dataloader__batch_size=1, world_size=2),
        dict(scenario__split='3-3'),
        dict(scenario__order=['square', 'circle', 'triangle', 'diamond']),
        dict(max_iters=4),
        dict(schedule__base__lr=1e-4),
        dict(schedule__base__decay=[0.5]),
        dict(schedule__base__optim_wrapper__clip_grad__max_norm=1),
        dict(randomness__seed=1),
        dict(randomness__deterministic=True),
        dict(amp=True),
        dict(device='cuda'),
        dict(custom_hooks=[dict(type='WeightPerturbationHook')]),
        dict(default_hooks__perturb=dict(type='WeightPerturbationHook')),
        dict(method__perturb=dict(type='WeightPerturbationHook')),
        dict(train_dataloader__negative_ratio=0.1),
    ],
    ids=lambda options: next(iter(options)),
)
def test_key_depends_on_base_step_settings(default_key, different_options):
    assert get_key(**different_options) != default_key


def test_key_depends_on_file_content(default_key, tmp_path):
    data = shutil.copytree(tiny.get_shapes_dataset(24, 5), tmp_path / 'data')
    keys = [get_key(data=data)]
    assert keys == [default_key]
    coco = json.loads((data / 'train.json').read_text())
    del coco['annotations'][0]
    (data / 'train.json').write_text(json.dumps(coco))
    keys.append(get_key(data=data))
    image_path = min((data / 'train').iterdir())
    Image.open(image_path).transpose(Image.FLIP_LEFT_RIGHT).save(image_path)
    keys.append(get_key(data=data))
    for value in range(2):
        torch.save({'weight': torch.tensor(value)}, tmp_path / 'backbone.pth')
        pretrained = dict(_delete_=True, type='Pretrained', checkpoint=str(tmp_path / 'backbone.pth'))
        keys.append(get_key(model__backbone__init_cfg=pretrained))
    assert len(set(keys)) == 5


@pytest.mark.parametrize(('first', 'second'), [('ykd', 'retain'), ('multi_teacher', 'multi_teacher')])
def test_cached_base_step_matches_trained_one(tmp_path, first, second):
    def list_base_iterations(method, name, **options):
        cfg = runs.build_config(method, tmp_path / name, scenario__split='4-2', **options)
        return [event for event in runs.run_in_process(runs.train_job, cfg).events if 'base ' in event]

    assert list_base_iterations(first, 'first', base_cache=str(tmp_path / 'cache'))
    assert not list_base_iterations(second, 'shared', base_cache=str(tmp_path / 'cache'))
    assert list_base_iterations(second, 'reference')
    runs.assert_same_run(tmp_path / 'reference', tmp_path / 'shared')


def test_concurrent_runs_train_base_step_once_after_a_kill(tmp_path):
    options = dict(base_cache=str(tmp_path / 'cache'), scenario__split='6')
    runs.run_in_process(
        runs.train_job, runs.build_config('ykd', tmp_path / 'killed', **options), kill_point='0: base 2'
    )
    processes = [
        runs.TrainingProcess(runs.train_job, runs.build_config(name, tmp_path / name, **options))
        for name in ('ykd', 'mma')
    ]
    assert sorted('0: base 1' in process.wait().events for process in processes) == [False, True]
    runs.assert_same_run(tmp_path / 'ykd', tmp_path / 'mma')
