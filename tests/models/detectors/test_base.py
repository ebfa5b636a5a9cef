"""What every detector offers: label maps, unlimited prediction and raw outputs."""

import pytest
import tiny
import tiny_yolact
import torch

from mmcis.models.builder import build_detector
from mmcis.models.task_modules import candidates

MODELS = ['finetune', 'ykd', 'retain_side_network', 'multi_teacher']


@pytest.fixture(scope='module', params=MODELS)
def model(request):
    is_yolact = request.param == 'multi_teacher'
    return (
        tiny_yolact.build_student(2) if is_yolact else tiny.build_incremental_model(request.param, 2)
    ).eval()


def predict_all(model, **limits):
    limits = dict(score_thr=0.001, max_detections=10**4) | limits
    return model.predict_all(tiny.make_batch([()]), **limits)[0].pred_instances


def test_editing_the_label_map_removes_and_reorders_classes_and_changes_no_score(model):
    model_cfg = model.get_model_cfg()
    removed = ('a', 'd0')
    model_cfg['steps'] = [[name for name in step[::-1] if name not in removed] for step in model_cfg['steps']]
    model_cfg['label_map'] = [
        [None if name in removed else name for name in outputs] for outputs in model_cfg['label_map']
    ]
    edited = build_detector(model_cfg).eval()
    edited.load_state_dict(model.state_dict())

    def get_scores(detector):
        instances = predict_all(detector)
        names = [detector.scenario.classes[label] for label in instances.labels]
        return sorted(zip(names, instances.scores.tolist(), strict=True))

    scores = get_scores(model)
    assert {name for name, _ in scores} == set(model.scenario.classes)
    assert get_scores(edited) == [(name, score) for name, score in scores if name not in removed]


def test_predict_all_exceeds_the_configured_limit_and_restores_it(model):
    before = tiny.predict_instances(model)[0]
    assert len(predict_all(model)) > model.max_detections >= len(before)
    limited = predict_all(model, max_detections=7)
    assert limited.scores.tolist() == predict_all(model).scores[:7].tolist()
    tiny.assert_same_instances(tiny.predict_instances(model)[0], before)


def test_lazy_masks_equal_dense_masks(model, monkeypatch):
    dense = predict_all(model, max_detections=10).masks
    monkeypatch.setattr(candidates, 'MAX_MASK_BYTES', 3 * dense[0].numel())
    lazy = predict_all(model, max_detections=10).masks
    assert isinstance(lazy, candidates.LazyMasks) and dense.any()
    assert (torch.stack(list(lazy)) != dense).float().mean() < 1e-5
    assert torch.equal(lazy[4:][1], lazy[5])


def test_tensor_mode_depends_on_every_steps_weights(model):
    data = model.data_preprocessor(tiny.make_batch([()]))
    outputs = model(data['inputs'], data['data_samples'], mode='tensor')
    predictor_outputs = outputs[1] if hasattr(model, 'heads') else outputs
    assert len(predictor_outputs) == len(model.label_map.predictors)
    for (logits, *_), names in zip(predictor_outputs, model.label_map.predictors, strict=True):
        assert len(logits) and logits.shape[-1] > len(names)
    assert len({logits.sum().item() for logits, *_ in predictor_outputs}) == len(predictor_outputs)
