"""The fast paths give what stock mmdet modules give."""

import copy

import pytest
import tiny
import tiny_yolact
import torch
from mmdet.registry import MODELS
from mmengine import DefaultScope
from mmengine.hub import get_config
from plain.yolact import to_plain, to_plain_names

from mmcis.models.builder import build_detector
from mmcis.utils.config_tree import to_builtin

UNFROZEN = dict(
    model__backbone__frozen_stages=-1,
    model__backbone__norm_eval=False,
    model__backbone__norm_cfg__requires_grad=True,
)


@pytest.mark.parametrize(
    ('num_increments', 'overrides'), [(0, {}), (1, {}), (3, {}), (0, UNFROZEN), (1, UNFROZEN)]
)
def test_losses_and_gradients_equal_mmdet(num_increments, overrides):
    model = tiny_yolact.build_student(num_increments, **overrides).train()
    plain = to_plain(model)
    labels = [[2 * num_increments + label for label in image] for image in ((0, 1, 1, 0), (1,))]
    actual, expected = (
        tiny.compute_losses(detector, tiny_yolact.make_batch(labels, (100, 132)))
        for detector in (model, plain)
    )
    assert len(actual) == (10 if num_increments else 4)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-7)
    actual, expected = (
        to_plain_names(model, tiny_yolact.compute_gradients(model, actual)),
        tiny_yolact.compute_gradients(plain, expected),
    )
    assert actual.keys() == expected.keys()
    for name, gradient in expected.items():
        assert (actual[name] - gradient).norm() <= 1e-3 * gradient.norm(), name


@pytest.mark.parametrize('nms_pre', [1000, 20])
def test_detections_of_several_heads_equal_mmdet(nms_pre):
    model = tiny_yolact.build_student(2, model__test_cfg__nms_pre=nms_pre, model__test_cfg__score_thr=0.004)
    # Classifiers that are nearly the same give scores that interleave, so that the heads really compete.
    for head in model.later_heads:
        head.load_state_dict(model.bbox_head.state_dict())
        tiny.perturb_weights(head, 0.001)
    actual, expected = (
        tiny.predict_instances(detector, tiny_yolact.make_batch()) for detector in (model, to_plain(model))
    )
    for pair in zip(actual, expected, strict=True):
        assert len(set((pair[0].labels // 2).tolist())) > 1
        assert pair[0].masks.any()
        tiny.assert_same_instances(*pair)


def test_stock_config_gives_the_same_weights_and_detections():
    cfg = get_config('mmdet::yolact/yolact_r50_1xb8-55e_coco.py').model
    cfg.backbone.update(init_cfg=None, norm_eval=True, base_channels=4, stem_channels=4)
    cfg.neck.update(in_channels=[16, 32, 64, 128], out_channels=8)
    cfg.bbox_head.update(num_classes=3, in_channels=8, feat_channels=8)
    cfg.mask_head.update(num_classes=3, in_channels=8, proto_channels=(8, 8, 8, None, 8, 32))
    torch.manual_seed(0)
    with DefaultScope.overwrite_default_scope('mmdet'):
        stock = tiny_yolact.randomize_weights(MODELS.build(copy.deepcopy(cfg)))
    del cfg.bbox_head['num_classes'], cfg.mask_head['num_classes']
    model_cfg = to_builtin(cfg) | {'type': 'IncrementalYOLACT', 'steps': [['a', 'b', 'c']]}
    model = build_detector(model_cfg)
    model.load_state_dict(stock.state_dict())
    assert model.get_model_cfg() == model_cfg | {'label_map': [['a', 'b', 'c']]}

    actual, expected = (
        tiny.predict_instances(detector, tiny_yolact.make_batch([[2]], (550, 550)))[0]
        for detector in (model, stock)
    )
    assert expected.masks.any()
    tiny.assert_same_instances(actual, expected)
    actual, expected = (
        tiny.compute_losses(detector, tiny_yolact.make_batch([[2, 0]], (550, 550)))
        for detector in (model, stock)
    )
    assert {name: loss.item() for name, loss in actual.items()} == pytest.approx(
        {name: sum(parts).item() for name, parts in expected.items()}, rel=1e-4
    )
