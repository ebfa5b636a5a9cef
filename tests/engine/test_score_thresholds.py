"""The thresholds that a run stores in its step checkpoints, and the reports that show them."""

from dataclasses import replace

import pytest
from engine import runs
from evaluation.synthetic_runs import parse_page

from mmcis.apis.extend import extend, extension_config
from mmcis.checkpoints import StepCheckpoint, storage
from mmcis.engine.testing import evaluate_checkpoint
from mmcis.utils.errors import InputError


def read_page_text(directory):
    return ' '.join(parse_page((directory / 'report.html').read_text('utf-8')).texts)


def test_step_stores_its_thresholds_and_repeats_them_after_a_resume(tmp_path):
    cfg = runs.build_config('extend', tmp_path / 'run', resume=True)
    record, path = runs.train(cfg).record, tmp_path / 'run/step_2.pth'
    assert record['score_thrs'] and StepCheckpoint.load(path).score_thrs == record['score_thrs']
    expected_metrics = runs.read_metrics(tmp_path / 'run')
    (tmp_path / 'run/results.json').unlink()
    runs.train(cfg)
    assert runs.read_metrics(tmp_path / 'run') == expected_metrics

    (tested,) = evaluate_checkpoint(runs.build_config('extend', tmp_path / 'test'), path)['steps']
    for key in ('score_thrs', 'precision', 'recall', 'confusions', 'worst_misses'):
        assert tested[key] == record[key]
    assert 'The worst errors' in read_page_text(tmp_path / 'test')


def test_old_classes_on_a_holdout_keep_their_thresholds_and_are_not_false(tmp_path):
    source = StepCheckpoint.load(runs.TRAINED_CHECKPOINT)
    first_class = source.scenario.classes[0]
    replace(source, score_thrs={first_class: 0.11, 'removed': 0.5}).save(tmp_path / 'source.pth')
    dataset = runs.build_config('extend', tmp_path).train_dataloader.dataset
    cfg = extension_config(
        tmp_path / 'source.pth',
        f'{dataset.data_root}/{dataset.ann_file}',
        f'{dataset.data_root}/{dataset.data_prefix.img}',
        method='finetune',
        work_dir=tmp_path / 'run',
        cfg_options={'scenario.max_iters': 1},
    )
    score_thrs = StepCheckpoint.load(extend(cfg)).score_thrs
    record = runs.read_metrics(tmp_path / 'run')[-1]
    old_classes = set(source.scenario.classes)
    assert {name: score_thrs[name] for name in score_thrs.keys() - record['classes']} == {first_class: 0.11}
    assert {record['outcomes'][name]['false'] for name in old_classes} == {None}
    assert 'Are the old classes safe?' in read_page_text(tmp_path / 'run')


def test_evaluation_keeps_a_users_report(tmp_path):
    (tmp_path / 'report.html').write_text('mine')
    with pytest.raises(InputError, match=r'report\.html was not written by mmcis'):
        evaluate_checkpoint(runs.build_config('ykd', tmp_path), runs.TRAINED_CHECKPOINT)
    cfg = runs.build_config('ykd', tmp_path)
    cfg.default_hooks.report = None
    evaluate_checkpoint(cfg, runs.TRAINED_CHECKPOINT)
    assert (tmp_path / 'report.html').read_text() == 'mine'


@pytest.mark.parametrize('score_thrs', [[0.5], {'a': 2}, {'a': '0.5'}, {'a': float('nan')}, {1: 0.5}])
def test_invalid_thresholds_are_rejected(score_thrs):
    content = storage.load(runs.TRAINED_CHECKPOINT)
    content['meta']['score_thrs'] = score_thrs
    with pytest.raises(InputError, match='`score_thrs` must map class names'):
        StepCheckpoint.from_content(content, 'step.pth')
