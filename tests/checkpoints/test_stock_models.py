"""One narrow model of each family that only `StockDetector` imports."""

import model_zoo
import numpy as np
import pytest
import torch
from fixtures import stock_families
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import DefaultScope

from mmcis.apis import Inferencer
from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.checkpoints.export import export_to_mmdet
from mmcis.models.detectors import stock as stock_detector

IMAGE = stock_families.IMAGE


@pytest.fixture
def model(name, tmp_path_factory):
    return stock_families.create_model(name, tmp_path_factory.getbasetemp())


@pytest.mark.parametrize('name', stock_families.FAMILIES)
def test_imported_model_matches_mmdet_and_runs_its_backbone_once(model, name):
    checkpoint = read_source(model.path)
    assert checkpoint.model_cfg['type'] == 'StockDetector'
    assert checkpoint.scenario.classes[::79] == ('person', 'toothbrush')
    detector = checkpoint.build()
    detector.check_runnable()
    assert [shape.stride for shape in detector.stage_shapes][-3:] == [8, 16, 32]
    calls = []
    detector.detector.backbone.register_forward_hook(lambda *args: calls.append(args))
    model_zoo.assert_same_detections(
        model_zoo.predict_image(detector, checkpoint.test_pipeline, IMAGE), model.detections
    )
    assert len(calls) == 1


@pytest.mark.parametrize('name', ['cascade_dcn', 'mask2former_panoptic', 'rtmdet'])
def test_step_files_and_exports_load_in_mmdet(model, name, tmp_path):
    read_source(model.path).save(tmp_path / 'step_0.pth')
    exported_paths = export_to_mmdet(StepCheckpoint.load(tmp_path / 'step_0.pth'), tmp_path)
    assert 'mmcis' not in exported_paths[0].read_text()
    types = []
    for config_path, weights_path in ((tmp_path / 'step_0.py', tmp_path / 'step_0.pth'), exported_paths):
        with DefaultScope.overwrite_default_scope('mmdet'):
            loaded = init_detector(str(config_path), str(weights_path), device='cpu')
            actual = inference_detector(loaded, IMAGE).pred_instances
        model_zoo.assert_same_detections(actual, model.detections)
        types.append(type(loaded).__name__)
    assert types == ['StockDetector', model.detector_type]
    assert read_source(exported_paths[1]).weights_digest == read_source(model.path).weights_digest


@pytest.mark.parametrize('name', ['condinst', 'mask2former_panoptic', 'scnet', 'solov2'])
def test_prediction_lifts_caps_and_applies_the_threshold(model, name):
    inferencer = Inferencer(model.path)
    scores = inferencer.predict(IMAGE, 0, max_detections=40).pred_instances.scores
    assert 3 * model_zoo.NUM_DETECTIONS < len(scores) <= 40
    score_thr = float(scores[4:6].mean())
    torch.testing.assert_close(inferencer.predict(IMAGE, score_thr).pred_instances.scores, scores[:5])
    assert len(inferencer.predict(IMAGE, 1).pred_instances) == 0


@pytest.mark.parametrize('name', ['mask_scoring', 'rtmdet', 'solov2'])
def test_masks_of_a_large_image_are_predicted_smaller_and_upsampled(model, name, monkeypatch):
    image = np.kron(IMAGE, np.ones((5, 5, 1), np.uint8))
    checkpoint = read_source(model.path)
    detector = checkpoint.build()
    expected = model_zoo.predict_image(detector, checkpoint.test_pipeline, image)
    monkeypatch.setattr(stock_detector, 'MAX_MASK_PIXELS', image[..., 0].size // 3)
    actual = model_zoo.predict_image(detector, checkpoint.test_pipeline, image)
    torch.testing.assert_close(actual.bboxes, expected.bboxes, rtol=0, atol=4 if name == 'solov2' else 0.01)
    assert 0.85 < (actual.masks & expected.masks).sum() / (actual.masks | expected.masks).sum() < 1
