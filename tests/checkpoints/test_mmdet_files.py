from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from apis.prediction_helpers import IMAGE
from fixtures import stock
from mmdet.apis import inference_detector, init_detector

from mmcis.apis import Inferencer, export_to_mmdet
from mmcis.checkpoints import read_source
from mmcis.datasets.bit_depth import set_bit_depth


@pytest.mark.parametrize('is_exported', [False, True])
def test_mmdets_functions_apply_the_bit_depth(tmp_path, is_exported):
    checkpoint = read_source(stock.create_checkpoint(tmp_path / 'source.pth', 'fpn')[1])
    checkpoint = replace(checkpoint, test_pipeline=set_bit_depth(checkpoint.test_pipeline, 12))
    if is_exported:
        export_to_mmdet(checkpoint, tmp_path)
    else:
        checkpoint.save(tmp_path / 'model.pth')
    assert read_source(tmp_path / 'model.pth').test_pipeline == checkpoint.test_pipeline
    cv2.imwrite(str(tmp_path / 'image.png'), array := IMAGE.astype(np.uint16) * 16)
    expected = Inferencer(tmp_path / 'model.pth', device='cpu').predict(array, 0.05).pred_instances
    model = init_detector(tmp_path / 'model.py', str(tmp_path / 'model.pth'), device='cpu')
    for source in (str(tmp_path / 'image.png'), array, *[IMAGE] * (not is_exported)):
        scores = inference_detector(model, source).pred_instances.scores
        torch.testing.assert_close(scores[:3], expected.scores[:3], atol=0.01, rtol=0)
