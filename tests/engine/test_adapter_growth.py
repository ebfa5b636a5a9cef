import json
import re

import pytest
import tiny
import tiny_retain
import torch
from engine import runs
from safetensors.torch import load_file, save_file

from mmcis.checkpoints import StepCheckpoint, encoder_weights
from mmcis.checkpoints.merging import merge_checkpoints
from mmcis.config import load_config
from mmcis.datasets.image_io import read_image
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.summary import format_plan
from mmcis.utils.errors import InputError


def build_config(work_dir, checkpoint=tiny_retain.BASE_CHECKPOINT, data=None, **overrides):
    """Add the last two shapes to a trained base, in one step and with the shipped schedule."""
    cfg = tiny.build_config(
        work_dir,
        tiny.CONFIGS / 'retain/retain_shapes_2-2.py',
        data=data or tiny.get_shapes_dataset(24, 5),
        scenario__extend=str(checkpoint),
        default_hooks__report__images=1,
    )
    del cfg.scenario['split']
    cfg.method = dict(growth=dict(type='AdapterGrowthHook', encoder=tiny_retain.get_encoder_file()))
    cfg.schedule.increment = load_config(tiny.CONFIGS / 'retain/retain_carparts_12-6.py').schedule.increment
    cfg.merge_from_dict({key.replace('__', '.'): value for key, value in overrides.items()})
    return cfg


def test_adapter_learns_its_classes_and_keeps_the_old_ones(tmp_path):
    data = tiny.get_shapes_dataset(48, 24)
    runs.train(build_config(tmp_path, data=data, scenario__max_iters=150, method__growth__num_views=1))
    before, after = (record['segm_mAP'] for record in runs.read_metrics(tmp_path))
    assert after['new'] > 0.3
    assert after['base'] > before['base'] - 0.005
    checkpoint = StepCheckpoint.load(tmp_path / 'step_2.pth')
    for name, weight in load_file(tiny_retain.get_encoder_file()).items():
        assert checkpoint.state_dict[f'encoder.transformer.{name}'].equal(weight)
    labels = json.loads((data / 'train.json').read_text())
    category_ids = [annotation['category_id'] for annotation in labels['annotations']]
    expected_counts = [category_ids.count(category['id']) for category in labels['categories'][-2:]]
    assert checkpoint.state_dict['adapters.0.statistics.instance_counts'].tolist() == expected_counts


def test_resumed_run_matches_uninterrupted_run_whatever_the_cache_holds(tmp_path):
    options = dict(scenario__max_iters=5, default_hooks__checkpoint__interval=2, method__growth__num_views=2)
    runs.run_in_process(runs.train_job, build_config(tmp_path / 'whole', **options))
    cfg = build_config(tmp_path / 'resumed', method__growth__cache_memory_gib=0, resume=True, **options)
    runs.run_in_process(runs.train_job, cfg, kill_point='2: increment 4')
    assert '2: increment 2' not in runs.run_in_process(runs.train_job, cfg).events
    runs.assert_same_run(tmp_path / 'whole', tmp_path / 'resumed')


def test_two_ranks_resume_to_the_same_weights(tmp_path):
    options = dict(scenario__max_iters=4, default_hooks__checkpoint__interval=2, resume=True)
    whole, resumed = (
        build_config(tmp_path / name, launcher='pytorch', **options) for name in ('whole', 'resumed')
    )
    assert runs.run_on_two_ranks(runs.train_job, resumed, kill_point='2: increment 4')[0].killed
    for cfg in (whole, resumed):
        assert [rank.error for rank in runs.run_on_two_ranks(runs.train_job, cfg)] == ['', '']
    runs.assert_same_run(tmp_path / 'whole', tmp_path / 'resumed')


def test_mixed_precision_trains_finite_float32_weights(tmp_path):
    runs.train(build_config(tmp_path, amp='bfloat16', scenario__max_iters=2))
    weights = tiny.load_state_dict(tmp_path / 'step_2.pth')
    assert weights['adapters.0.statistics.descriptor_sums'].any()
    assert all(weight.dtype == torch.float32 and weight.isfinite().all() for weight in weights.values())


def test_later_step_reuses_the_stored_encoder(tmp_path, monkeypatch):
    first, second = StepCheckpoint.load(tiny_retain.BASE_CHECKPOINT).scenario.classes[0], tmp_path / 'second'
    names = [
        category['name']
        for category in json.loads((tiny.get_shapes_dataset(24, 5) / 'train.json').read_text())['categories']
    ]
    overlaps = [[names[-2], first]]
    runs.train(
        build_config(tmp_path / 'first', scenario__order=names[-2:-1], method__growth__overlaps=overlaps)
    )
    checkpoint = tmp_path / 'first/step_2.pth'
    with pytest.raises(InputError, match="differs from the model's encoder"):
        runs.train(build_config(second, checkpoint, method__growth__encoder=tiny_retain.get_encoder_file(1)))
    monkeypatch.setattr(encoder_weights, 'fetch_weights_file', lambda source: pytest.fail(source))
    runs.train(build_config(second, checkpoint, method__growth__encoder='hf://any/repository'))
    model_cfg = StepCheckpoint.load(second / 'step_3.pth').model_cfg
    assert [adapter['use_encoder'] for adapter in model_cfg['adapters']] == [True, True]
    assert model_cfg['overlaps'] == [sorted(overlaps[0])]


@pytest.mark.parametrize('option', ['extractor__width', 'min_objectness'])
def test_step_adapter_options_select_that_adapter(tmp_path, option):
    runs.train(build_config(tmp_path, method__growth__encoder=None, **{f'method__growth__{option}': 0}))
    (adapter_cfg,) = StepCheckpoint.load(tmp_path / 'step_2.pth').model_cfg['adapters']
    assert adapter_cfg['type'] == 'StepAdapter'
    assert adapter_cfg['extractor']['width'] == (0 if option == 'extractor__width' else 16)


@pytest.mark.parametrize(
    ('option', 'value', 'message'),
    [
        ('encoder', 'missing.safetensors', 'encoder=missing.safetensors'),
        ('encoder', 3, 'method.growth.encoder'),
        ('overlaps', [['circle', 'sphere']], "'sphere'"),
        ('overlaps', ['circle', 'square'], 'pairs of two classes'),
        ('num_views', 0, 'num_views'),
        ('scale', 9, 'scale'),
        ('cache_memory_gib', -1, 'cache_memory_gib'),
        ('cache_directory', 'missing', 'not a directory'),
    ],
)
def test_bad_option_is_rejected_before_training(tmp_path, option, value, message):
    with pytest.raises(InputError, match=re.escape(message)):
        ScenarioRunner.dry_run(build_config(tmp_path, **{f'method__growth__{option}': value}))


def test_weights_of_another_model_are_rejected(tmp_path):
    path = tmp_path / 'resnet.safetensors'
    save_file({'conv1.weight': torch.zeros(1)}, path)
    with pytest.raises(InputError, match='does not hold DINOv2 weights'):
        ScenarioRunner.dry_run(build_config(tmp_path / 'run', method__growth__encoder=str(path)))


def test_failed_download_names_the_alternatives(tmp_path, monkeypatch):
    def fail(source):
        raise ConnectionError('no network')

    monkeypatch.setattr(encoder_weights, 'fetch_weights_file', fail)
    with pytest.raises(InputError, match='--encoder none'):
        ScenarioRunner.dry_run(build_config(tmp_path, method__growth__encoder='hf://any/repository'))


def test_update_improves_a_weak_class_and_keeps_the_others(tmp_path):
    options = dict(data=tiny.get_shapes_dataset(48, 24), method__growth__num_views=1)
    runs.train(build_config(tmp_path / 'weak', scenario__max_iters=5, **options))
    cfg = build_config(
        tmp_path / 'updated',
        tmp_path / 'weak/step_2.pth',
        scenario__max_iters=120,
        scenario__update=['star', 'circle'],
        **options,
    )
    plan_lines = format_plan(ScenarioRunner.dry_run(cfg)).splitlines()
    assert 'step 3 updates: circle, star' in plan_lines
    assert any(line.endswith('not learned: square, triangle, diamond, cross') for line in plan_lines)
    runs.train(cfg)
    before, after = runs.read_metrics(tmp_path / 'updated')
    assert (after['classes'], after['updated_classes']) == ([], ['circle', 'star'])
    gains = {name: ap - before['per_class'][name] for name, ap in after['per_class'].items()}
    assert gains.pop('star') > 0.2 and gains.pop('circle') > 0.05
    assert min(gains.values()) > -0.005

    detector = StepCheckpoint.load(tmp_path / 'updated/step_3.pth').build()
    assert detector.scenario.classes == tuple(before['per_class'])
    data = tiny.make_batch([()], [(128, 128)])
    data['inputs'] = [
        torch.from_numpy(read_image(tiny_retain.BASE_CHECKPOINT.with_name('added_classes.png'))).permute(
            2, 0, 1
        )
    ]
    low, high = (
        detector.predict_all(data, score_thr=thr, max_detections=1000)[0].pred_instances.scores
        for thr in (0.05, 0.3)
    )
    assert len(high) and high.equal(low[low > 0.3])


@pytest.mark.parametrize(
    ('overrides', 'message'),
    [
        (dict(scenario__update=['circel']), "no such class. Did you mean 'circle'"),
        (dict(scenario__update=['star']), 'A new class needs no --update'),
        (dict(scenario__update=['circle'], method__growth__min_objectness=0.2), 'default adapter'),
    ],
)
def test_invalid_update_is_rejected(tmp_path, overrides, message):
    with pytest.raises(InputError, match=message):
        ScenarioRunner.dry_run(build_config(tmp_path, **overrides))


def test_merged_runs_equal_runs_in_turn(tmp_path):
    def train(name, checkpoint, class_name):
        cfg = build_config(tmp_path / name, checkpoint, scenario__max_iters=3, scenario__order=[class_name])
        cfg.val_dataloader.dataset.ann_file = None
        # A file that labels only the new class, so that both runs see the same labels.
        labels = json.loads((tiny.get_shapes_dataset(24, 5) / 'train.json').read_text())
        category_id = next(
            category['id'] for category in labels['categories'] if category['name'] == class_name
        )
        labels['annotations'] = [
            entry for entry in labels['annotations'] if entry['category_id'] == category_id
        ]
        cfg.train_dataloader.dataset.ann_file = str(tmp_path / f'{name}.json')
        (tmp_path / f'{name}.json').write_text(json.dumps(labels))
        runs.train(cfg)
        return max((tmp_path / name).glob('step_*.pth'))

    first, second = (train(name, tiny_retain.BASE_CHECKPOINT, name) for name in ('cross', 'star'))
    merged = merge_checkpoints(StepCheckpoint.load(first), StepCheckpoint.load(second))
    tiny.assert_same_weights(merged.state_dict, tiny.load_state_dict(train('in_turn', first, 'star')))
