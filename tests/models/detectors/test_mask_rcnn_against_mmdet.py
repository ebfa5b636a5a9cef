"""mmcis's batched Mask R-CNN against the same method built from stock mmdet modules."""

import pytest
import tiny
import torch
from plain.mask_rcnn import PlainYKD

from mmcis.models.roi_heads import roi_features

# The two builds sample differently, so both take every candidate.
SAMPLE_ALL = dict(
    model__train_cfg__rpn__sampler__num=10**5,
    model__train_cfg__rcnn__sampler__num=1000,
    model__train_cfg__rpn_proposal__max_per_img=6,
    model__test_cfg__rpn__max_per_img=8,
    model__test_cfg__rcnn__max_per_img=12,
)
CAFFE = dict(model__backbone__style='caffe', model__roi_head__shared_head__style='caffe')
MODELS = {
    'c4': ('ykd/ykd_voc_10-2.py', {}),
    'caffe-c4': ('ykd/ykd_voc_10-2.py', CAFFE),
    'r18-fpn': ('ykd/ykd_carparts_12-6.py', {}),
    'r50-fpn': ('_base_/models/mask-rcnn_r50-fpn.py', {}),
}
DEVICES = ['cpu', pytest.param('cuda', marks=pytest.mark.cuda)]


@pytest.fixture(scope='module', params=MODELS)
def student(request):
    path, overrides = MODELS[request.param]
    model = tiny.build_model(tiny.CONFIGS / path, **SAMPLE_ALL, **overrides)
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            for values in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
                values.data += 0.1 * torch.rand_like(values)
    tiny.Increment(model, ['c', 'd'], options={'method.teacher.rois': 4, 'method.teacher.candidates': 4})
    return tiny.perturb_weights(model).to(memory_format=torch.channels_last)


@pytest.fixture(params=DEVICES)
def device(request, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, 'allow_tf32', False)
    return request.param


def test_losses_and_gradients_equal_mmdet(student, device, monkeypatch):
    monkeypatch.setattr(roi_features, 'CPU_CHUNK_SIZE', 5)
    student.to(device).zero_grad()
    plain = PlainYKD.from_detector(student).to(device)
    actual, reference = (
        model.parse_losses(tiny.compute_losses(model, tiny.make_batch([(2, 3), (3,)])))
        for model in (student, plain)
    )
    assert actual[1].keys() == reference[1].keys() - {'acc'}
    for name, value in actual[1].items():
        assert value > 0
        torch.testing.assert_close(value, reference[1][name], rtol=1e-4, atol=1e-6, msg=name)
    actual[0].backward()
    reference[0].backward()
    for name, parameter in plain.student.named_parameters():
        gradient = student.get_parameter(name).grad
        assert (gradient is None) == (parameter.grad is None), name
        if gradient is not None:
            assert (gradient - parameter.grad).norm() <= 5e-3 * parameter.grad.norm() + 1e-8, name


def test_merged_detections_equal_filtered_branch_detections(student, device):
    student.to(device)
    expected = tiny.predict_instances(PlainYKD.from_detector(student).to(device))
    for actual, reference in zip(tiny.predict_instances(student), expected, strict=True):
        tiny.assert_same_instances(actual, reference)
        assert actual.scores.tolist() == sorted(actual.scores.tolist(), reverse=True)


@pytest.mark.parametrize('class_agnostic', [False, True])
def test_branches_share_one_forward_pass_and_have_separate_nms(class_agnostic):
    nms = {f'model__test_cfg__{stage}__nms__class_agnostic': class_agnostic for stage in ('rpn', 'rcnn')}
    model = tiny.build_model(**SAMPLE_ALL, **nms)
    for names in (['c'], ['d', 'e', 'f']):
        tiny.Increment(model, names)
        tiny.perturb_weights(model, 0.002)
    model.test_cfg.rcnn.max_per_img = 1000
    passes = []
    handle = model.roi_head.bbox_head.register_forward_hook(lambda *call: passes.append(call))
    instances = tiny.predict_instances(model)
    handle.remove()
    assert len(passes) == 1
    plain = PlainYKD.from_detector(model)
    plain.student.test_cfg.rcnn.max_per_img = 1000
    for actual, reference in zip(instances, tiny.predict_instances(plain), strict=True):
        assert {0, 1} & set(actual.labels.tolist()) and 2 in actual.labels and actual.labels.max() > 2
        tiny.assert_same_instances(actual, reference)
