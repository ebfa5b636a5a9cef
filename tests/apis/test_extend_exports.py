import shutil
from pathlib import Path

import pytest
from exports import BUG, CAT, NAMES, write_labelme, write_roboflow_yolo, write_zip
from fixtures import stock

from mmcis.apis import extend, extension_config
from mmcis.apis.extend import plan_extension
from mmcis.checkpoints import StepCheckpoint
from mmcis.config import load_config
from mmcis.engine.runner import ScenarioRunner

OPTIONS = {'scenario.max_iters': 2, 'log_level': 'WARNING', 'default_hooks.report.images': 0}


def test_run_on_zip_resumes_after_cache_is_deleted(tmp_path, monkeypatch):
    def build_config(**options):
        return extension_config(
            stock.FORMAT_1 / 'mask_rcnn.pth',
            'may.zip',
            include=[['june']],
            method='finetune',
            cfg_options=OPTIONS,
            **options,
        )

    def interrupt(*args, **kwargs):
        raise RuntimeError('interrupted')

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv('MMCIS_CACHE_DIR', str(tmp_path / 'cache'))
    write_roboflow_yolo(tmp_path / 'may', {'train': {'a': [CAT]}, 'valid': {'v': [CAT]}})
    write_zip(tmp_path / 'may')
    write_labelme(tmp_path / 'june', {'train': {'b': [BUG]}, 'val': {'w': [BUG]}})
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match='interrupted'):
        patch.setattr(ScenarioRunner, 'save_step_checkpoint', interrupt)
        extend(build_config())
    shutil.rmtree(tmp_path / 'cache')
    model_path = extend(build_config(resume=True))
    assert StepCheckpoint.load(model_path).scenario.steps[-1] == tuple(NAMES)

    shutil.rmtree(tmp_path / 'cache')
    monkeypatch.chdir(model_path.parent)
    stored_cfg = load_config('extend_config.py')
    stored_cfg.resume = True
    plan = plan_extension(stored_cfg)
    assert [Path(image.path).stem for image in plan.train.images + plan.val.images] == ['a', 'b', 'v', 'w']
