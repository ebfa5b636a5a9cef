"""Each invalid config is rejected before training, by a run and by a dry run, with its cause."""

import json
import shutil

import pytest
import tiny
from engine import runs
from mmcv.ops import deform_conv

from mmcis.compat import mmcv_ops
from mmcis.engine.phase_loop import PhaseLoop
from mmcis.engine.runner import ScenarioRunner
from mmcis.utils.errors import InputError

INVALID_OPTIONS = [
    (dict(scenario__split='7-1'), '7'),
    (dict(scenario__order=['circle', 'sqare', 'triangle']), 'sqare'),
    (dict(train_dataloader__dataset__ann_file='absent.json'), 'absent.json'),
    (dict(val_dataloader__dataset__data_prefix__img='absent/'), 'absent'),
    (dict(train_dataloader__batch_size=0), 'train_dataloader.batch_size'),
    (dict(model__neck__out_chanels=8), 'out_chanels'),
    (dict(method__teacher__losses__cls__type='UnbiasedClasKD'), 'UnbiasedClasKD'),
    (dict(method__teacher__losses__cls__loss_wieght=1), 'loss_wieght'),
    (dict(method__teacher__shared_feature=True), 'shared_feature'),
    (dict(method__branch__type='BranchGrowHook'), 'BranchGrowHook'),
    (dict(method__branch__depth=2), 'BranchGrowthHook'),
    (dict(method__growth=None), 'must add outputs for the new classes'),
    (dict(schedule__increment=None), 'no `schedule.increment`'),
    (dict(schedule__increment__optim_wrapper__optimizer__type='AdamV'), 'schedule.increment.*AdamV'),
    (dict(schedule__base__optim_wrapper__optimizer__momentum=0.9), 'schedule.base.*momentum'),
    (dict(amp='float8'), 'float8'),
    (dict(randomness__seed=-1), 'randomness.seed'),
    (dict(train_cfg=dict(max_epochs=12)), 'schedule.base.iters'),
    (dict(optim_wrapper__optimizer__lr=0.1), 'top-level `optim_wrapper`'),
    (dict(param_scheduler=[dict(type='LinearLR')]), 'top-level `param_scheduler`'),
    (dict(load_from='model.pth'), 'scenario.extend'),
    (dict(val_evaluator=dict(type='CocoMetric')), 'top-level `val_evaluator`'),
    (dict(auto_scale_lr=dict(enable=True)), 'schedule.batch_size'),
    (dict(sync_bn='torch'), 'top-level `sync_bn`'),
    (dict(default_hooks__checkpoint__type='CheckpointHook'), "type='ResumeCheckpointHook', interval=500"),
    (dict(default_hooks__checkpoint__by_epoch=True), 'takes no by_epoch'),
    (dict(default_hooks__checkpoint__max_keep_ckpts=3), 'takes no max_keep_ckpts'),
    (dict(default_hooks__checkpoint__interval=0), 'interval` must be a positive integer'),
    (dict(default_hooks__param_scheduler=None), 'default_hooks.param_scheduler'),
    (dict(default_hooks__loger=dict(interval=1)), 'default_hooks.loger'),
    (dict(custom_hooks=[dict(type='EMAHook')]), 'EMAHook is not supported'),
    (dict(log_processor__type='LogProcesor'), 'LogProcesor'),
    (dict(visualizer__vis_backends=[dict(type='TensorbordVisBackend')]), 'TensorbordVisBackend'),
    (dict(visualizer__vis_backends=[dict(type='NeptuneVisBackend')]), 'install neptune'),
    (dict(method__average=dict(type='HeadAveragingHook', weight=2)), 'weight'),
    (dict(shedule__increment__lr=0.5), 'Did you mean `schedule`'),
    (dict(seed=1), 'Did you mean `randomness.seed`'),
    (dict(train_dataloader__oversample=0.1), 'Did you mean `train_dataloader.oversample_thr`'),
    (dict(train_dataloader__negative_ratio=-1), 'negative_ratio'),
    (dict(train_dataloader__prefetch_factor=2), 'prefetch_factor'),
    (dict(train_dataloader__sampler=dict(type='ClassAwareSampler')), 'would have no effect'),
    (dict(val_dataloader__oversample_thr=0.5), 'val_dataloader.oversample_thr'),
    (dict(val_dataloader__timeout=-1), 'val_dataloader.*timeout'),
    (dict(test_dataloader__batchsize=2), 'Did you mean `test_dataloader.batch_size`'),
    ({'train_dataloader.dataset.pipeline.3.porb': 1}, 'porb'),
    (dict(train_dataloader__dataset__pipeline=[dict(type='LoadImageFromFile')]), 'yields no masks'),
    (dict(env_cfg__mp_cfg__start_method='spawn'), 'Did you mean `env_cfg.mp_cfg.mp_start_method`'),
    (dict(randomness__sed=1), 'Did you mean `randomness.seed`'),
    (dict(log_level='VERBOSE'), 'log_level'),
    (dict(keep_checkpoint_scale='no'), 'True or False'),
    (dict(default_hooks__report__image=2), "'image'"),
    (dict(default_hooks__reprot=None), 'Did you mean `default_hooks.report`'),
    (dict(method__brnch=None), 'Did you mean `method.branch`'),
    (dict(method__teacher__losses__masks=None), 'Did you mean `.*losses.mask`'),
    (dict(schedule__increment__optim_wrapper__clip_grad__maxnorm=1), 'Did you mean .*max_norm'),
    (
        dict(schedule__increment__optim_wrapper__paramwise_cfg=dict(_delete_=True, norm_decay=0)),
        'norm_decay_mult',
    ),
    (
        dict(
            schedule__base__optim_wrapper__paramwise_cfg=dict(_delete_=True, custom_keys=dict(backbon_e={}))
        ),
        "'backbone'",
    ),
    (dict(model__test_cfg__rcnn__score_thrr=0.5), 'Did you mean `model.test_cfg.rcnn.score_thr`'),
    (dict(base_cache=f'{__file__}/cache'), 'base_cache'),
]


@pytest.fixture(autouse=True)
def forbid_training(monkeypatch):
    monkeypatch.setattr(PhaseLoop, 'run', lambda loop: pytest.fail('training began'))


@pytest.mark.parametrize(
    ('options', 'cause'), INVALID_OPTIONS, ids=[next(iter(options)) for options, _ in INVALID_OPTIONS]
)
def test_invalid_config_is_rejected(tmp_path, options, cause):
    with pytest.raises(InputError, match=cause):
        ScenarioRunner.dry_run(runs.build_config('ykd', tmp_path, **options))
    assert not list(tmp_path.iterdir())
    with pytest.raises(InputError, match=cause):
        runs.train(runs.build_config('ykd', tmp_path, **options))


def test_dry_run_rejects_model_that_needs_a_missing_op(tmp_path, monkeypatch):
    monkeypatch.setattr(
        deform_conv.ext_module, 'deform_conv_forward', mmcv_ops._get_missing_op('deform_conv_forward')
    )
    options = dict(model__neck__conv_cfg=dict(type='DCN'), model__neck__norm_cfg=dict(type='BN'))
    with pytest.raises(InputError, match=r'cannot run here.*deform_conv'):
        ScenarioRunner.dry_run(runs.build_config('ykd', tmp_path, **options))


def test_work_dir_is_unlocked_after_rejection(tmp_path):
    for options in (dict(method__branch__depth=2), dict(method__growth=None)):
        with pytest.raises(InputError):
            runs.train(runs.build_config('ykd', tmp_path, **options))
    with pytest.raises(pytest.fail.Exception, match='training began'):
        runs.train(runs.build_config('ykd', tmp_path))


def test_invalid_expert_schedule_is_rejected_before_base_step(tmp_path):
    options = dict(schedule__expert__optim_wrapper__optimizer__type='AdamV')
    with pytest.raises(InputError, match=r'schedule\.expert.*AdamV'):
        runs.train(runs.build_config('multi_teacher', tmp_path, **options))


def test_last_step_without_training_instances_is_rejected(tmp_path):
    data = shutil.copytree(tiny.get_shapes_dataset(24, 5), tmp_path / 'data')
    coco = json.loads((data / 'train.json').read_text())
    first, *_, last = coco['categories']
    coco['annotations'] = [item for item in coco['annotations'] if item['category_id'] != last['id']]
    (data / 'train.json').write_text(json.dumps(coco))
    steps = [[first['name']], [last['name']]]
    with pytest.raises(InputError, match=last['name']):
        runs.train(runs.build_config('ykd', tmp_path / 'run', data=data, scenario__steps=steps))


def test_missing_launcher_variable_is_named(tmp_path, monkeypatch):
    monkeypatch.delenv('SLURM_PROCID', raising=False)
    with pytest.raises(InputError, match='SLURM_PROCID'):
        runs.train(runs.build_config('ykd', tmp_path, launcher='slurm'))


def test_dry_run_rejects_incompatible_hooks(tmp_path):
    cfg = runs.build_config('retain', tmp_path, method__average=dict(type='HeadAveragingHook'))
    with pytest.raises(InputError, match='HeadAveragingHook'):
        ScenarioRunner.dry_run(cfg)


def test_dry_run_command_prints_the_plan_and_writes_nothing(tmp_path):
    options = tiny.get_cli_options(base_cache='cache')
    process = tiny.run_tool('train', tiny.YKD, '--dry-run', *options, cwd=tmp_path)
    assert process.returncode == 0, process.stderr
    assert process.stdout.startswith('Plan:') and 'step 2: cross, star' in process.stdout
    assert not list(tmp_path.iterdir())
