"""`extend` and `test` on the models that only `retain` can extend."""

import json
import shutil
from pathlib import Path

import pytest
import tiny
import tiny_retain
from fixtures import stock, stock_families
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import DefaultScope

from mmcis.apis import Inferencer, extend, extension_config
from mmcis.apis.extend import plan_extension
from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.testing import evaluate_checkpoint
from mmcis.utils.errors import InputError

#: Two stages with a neck that reads the image; padded images; and neither a neck nor a threshold.
FAST_FAMILIES = ('htc_detectors', 'rtmdet', 'mask2former_panoptic')
RUN_OPTIONS = {'scenario.max_iters': 2, 'log_level': 'WARNING', 'default_hooks.report.images': 1}


@pytest.fixture
def data_directory():
    return tiny.get_shapes_dataset(24, 5)


@pytest.fixture
def build_config(data_directory, tmp_path):
    def build(source, options=None, **arguments):
        return extension_config(
            source,
            data_directory / 'train.json',
            data_directory / 'train',
            work_dir=tmp_path / 'run',
            cfg_options=RUN_OPTIONS | (options or {}),
            **{'method': 'retain', 'encoder': tiny_retain.get_encoder_file(), **arguments},
        )

    return build


@pytest.fixture
def source(name, tmp_path_factory):
    return stock_families.create_model(name, tmp_path_factory.getbasetemp()).path


@pytest.mark.parametrize(
    'name',
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in FAST_FAMILIES))
        for name in stock_families.FAMILIES
    ],
)
def test_extended_checkpoint_keeps_the_base_and_is_self_contained(build_config, source, name, tmp_path):
    source_copy = Path(shutil.copy(source, tmp_path))
    path = extend(build_config(source_copy))
    source_copy.unlink()
    checkpoint, base = StepCheckpoint.load(path), read_source(source)
    assert list(map(len, checkpoint.scenario.steps)) == [80, 6]
    tiny.assert_same_weights(checkpoint.build().base.state_dict(), base.state_dict)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = init_detector(str(path.with_suffix('.py')), str(path), device='cpu')
        expected = inference_detector(model, stock_families.IMAGE).pred_instances
    expected = expected[expected.labels < 80][:1]
    actual = Inferencer(path).predict(stock_families.IMAGE, 0, max_detections=20).pred_instances
    assert len(expected) == 1 and (actual.scores - expected.scores).abs().min() < 1e-4


def test_retain_extends_a_yolact_step_checkpoint(build_config):
    base = StepCheckpoint.load(stock.FORMAT_1 / 'yolact.pth')
    checkpoint = StepCheckpoint.load(extend(build_config(stock.FORMAT_1 / 'yolact.pth')))
    assert checkpoint.scenario.steps[:-1] == base.scenario.steps
    tiny.assert_same_weights(checkpoint.build().base.state_dict(), base.state_dict)


@pytest.mark.parametrize('name', ['solov2'])
def test_stock_checkpoint_is_evaluated_under_any_config(source, name, data_directory, tmp_path):
    annotations = json.loads((data_directory / 'val.json').read_text())
    annotations['categories'][0]['name'] = 'kite'
    (tmp_path / 'val.json').write_text(json.dumps(annotations))
    options = {
        'val_dataloader.dataset.ann_file': str(tmp_path / 'val.json'),
        'val_dataloader.dataset.data_prefix.img': str(data_directory / 'val'),
    }
    (record,) = evaluate_checkpoint(tiny.build_config(tmp_path / 'run', **options), source)['steps']
    assert record['step'] == 0 and 'kite' in json.dumps(record)


@pytest.mark.parametrize('name', ['solov2'])
def test_other_methods_and_settings_are_rejected_for_a_stock_detector(build_config, source, name, tmp_path):
    with pytest.raises(InputError, match="stays frozen, so --method can be retain; not 'ykd'"):
        build_config(source, method='ykd', encoder=None)
    with pytest.raises(InputError, match='score_thrr'):
        plan_extension(build_config(source, {'model.test_cfg.score_thrr': 0.5}))
    with pytest.raises(InputError, match='StepAdapter'):
        plan_extension(build_config(source, {'method.growth.min_objectness': 0.1}))
    cfg = tiny.build_config(tmp_path / 'run', scenario__extend=str(source))
    del cfg.scenario['split']
    with pytest.raises(InputError, match='retain'):
        ScenarioRunner.dry_run(cfg)


@pytest.mark.skipif(stock.HAS_COMPILED_OPS, reason='needs mmcv-lite')
def test_missing_op_fails_in_a_dry_run(build_config, tmp_path):
    cfg = stock.load_config('fpn')
    cfg.model.roi_head.mask_roi_extractor.roi_layer.pool_mode = 'max'
    meta = {'cfg': stock.format_config(cfg), 'dataset_meta': {'classes': stock.CLASSES}}
    path = stock.save_checkpoint(tmp_path / 'a.pth', stock.build_model(cfg).state_dict(), meta)
    with pytest.raises(InputError, match=r'max pooling.*compiled mmcv'):
        plan_extension(build_config(path))
    assert not (tmp_path / 'run').exists()
