"""mmdet's own tools can use step checkpoints and exports."""

import subprocess
import sys

import pytest
import tiny
import torch
from fixtures import stock
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import DefaultScope

from mmcis.apis import Inferencer, export_to_mmdet
from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.datasets.image_io import read_image
from mmcis.utils.errors import InputError

ODD_NAMES = ['车门', 'it\'s "{{ fileDirname }}"', '{{$HOME:x}} \\', '{{_base_.model}}\n']


@pytest.mark.parametrize('name', ['mask_rcnn', 'yolact'])
def test_mmdets_own_functions_work_on_a_steps_config(name, tmp_path):
    checkpoint = StepCheckpoint.load(stock.FORMAT_1 / f'{name}.pth')
    new_names = dict(zip(checkpoint.scenario.classes, ODD_NAMES, strict=True))
    for key in ('steps', 'label_map'):
        checkpoint.model_cfg[key] = [list(map(new_names.get, names)) for names in checkpoint.model_cfg[key]]
    checkpoint.save(tmp_path / 'step_1.pth')
    expected = Inferencer(tmp_path / 'step_1.pth').predict(read_image(stock.IMAGE_PATH), 0.05).pred_instances
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = init_detector(str(tmp_path / 'step_1.py'), str(tmp_path / 'step_1.pth'), device='cpu')
        assert list(model.dataset_meta['classes']) == list(model.scenario.classes) == ODD_NAMES
        for image in (str(stock.IMAGE_PATH), read_image(stock.IMAGE_PATH)):
            tiny.assert_same_instances(expected, inference_detector(model, image).pred_instances)


WITHOUT_MMCIS = """
import runpy, sys, torch
# The files alone, without their package: stock mmdet runs neither on mmcv-lite nor on Python 3.14.
runpy.run_path(f'{sys.argv[1]}/mmcv_ops.py')['install_op_fallbacks']()
runpy.run_path(f'{sys.argv[1]}/new_python.py')['restore_find_loader']()
sys.modules['mmcis'] = None
from mmdet.apis import inference_detector, init_detector
for directory in sys.argv[3:]:
    model = init_detector(f'{directory}/model.py', f'{directory}/model.pth', device='cpu')
    instances = inference_detector(model, sys.argv[2]).pred_instances
    summary = [type(model).__name__, model.dataset_meta['classes'], dict(instances.items())]
    torch.save(summary, f'{directory}/instances.pth')
"""


def test_an_export_predicts_the_same_without_mmcis_and_imports_again(tmp_path):
    expected = {}
    for name, mmdet_type in (('fpn', 'MaskRCNN'), ('yolact', 'YOLACT')):
        source = read_source(stock.create_checkpoint(tmp_path / 'a.pth', name)[1])
        detector = source.build()
        detector.add_classes(ODD_NAMES)
        checkpoint = StepCheckpoint.from_detector(tiny.perturb_weights(detector, 0.005), source.test_pipeline)
        checkpoint.save(tmp_path / 'step_1.pth')
        _, weights = export_to_mmdet(checkpoint, tmp_path / mmdet_type)
        tiny.assert_same_weights(read_source(weights).state_dict, checkpoint.state_dict)
        inferencer = Inferencer(tmp_path / 'step_1.pth')
        expected[mmdet_type] = inferencer.predict(read_image(stock.IMAGE_PATH), 0.05, detector.max_detections)
    with pytest.raises(InputError, match='exists already'):
        export_to_mmdet(checkpoint, tmp_path / mmdet_type)

    arguments = [tiny.ROOT / 'mmcis/compat', stock.IMAGE_PATH, *expected]
    subprocess.run([sys.executable, '-c', WITHOUT_MMCIS, *arguments], cwd=tmp_path, check=True)
    for mmdet_type, sample in expected.items():
        actual_type, classes, instances = torch.load(
            tmp_path / mmdet_type / 'instances.pth', weights_only=True
        )
        assert (actual_type, classes) == (mmdet_type, (*stock.CLASSES, *ODD_NAMES))
        tiny.assert_same_instances(sample.pred_instances, type(sample.pred_instances)(**instances))


@pytest.mark.parametrize(('name', 'reason'), [('mask_rcnn', 'several branches'), ('yolact', 'several heads')])
def test_a_model_that_mmdet_cannot_run_is_not_exported(name, reason, tmp_path):
    with pytest.raises(InputError, match=f'{reason}.*init_detector'):
        export_to_mmdet(StepCheckpoint.load(stock.FORMAT_1 / f'{name}.pth'), tmp_path)
    assert not list(tmp_path.iterdir())
