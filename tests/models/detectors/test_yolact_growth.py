"""What a step keeps, copies and saves."""

import copy

import pytest
import tiny
import tiny_yolact
import torch
from tiny_yolact import FINETUNE, MULTI_TEACHER, TINY, Increment

from mmcis.checkpoints.step import StepCheckpoint, load_detector
from mmcis.utils.errors import InputError

IMAGES = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
TRAINABLE_NORM = dict(model__backbone__frozen_stages=-1, model__backbone__norm_eval=False)


def compute_outputs(model):
    return model.eval()(IMAGES)


def get_semantic_biases(model):
    """Return the semantic branch's biases, by class."""
    return model.mask_head.segm_branch.segm_conv.bias.roll(1)


def test_new_student_predicts_old_classes_as_the_former_teacher():
    model = tiny_yolact.build_base_model(model__test_cfg__max_per_img=-1)
    for names in (['c'], ['d', 'e']):
        before, num_old = tiny.predict_instances(model), len(model.scenario.classes)
        Increment(model, names)
        for expected, actual in zip(before, tiny.predict_instances(model), strict=True):
            actual = actual[actual.labels < num_old]
            assert len(expected) and all(
                torch.equal(expected[key], actual[key]) for key in ('bboxes', 'scores', 'labels')
            )
            assert (expected.masks != actual.masks).float().mean() < 1e-6
        losses = tiny.compute_losses(model, tiny.make_batch([[num_old]]))
        assert all(loss < 1e-8 for name, loss in losses.items() if 'former' in name)
        tiny.perturb_weights(model)


@pytest.mark.parametrize('start', ['former', 'scratch'])
def test_the_new_head_starts_as_the_experts(start):
    model = tiny_yolact.build_base_model()
    old_semantic, former = get_semantic_biases(model), copy.deepcopy(model)
    expert = Increment(model, ['c', 'd', 'e'], options={'method.expert.start': start}).expert
    tiny.assert_same_weights(model.heads[-1].state_dict(), expert.bbox_head.state_dict())
    assert torch.equal(get_semantic_biases(model), torch.cat([old_semantic, get_semantic_biases(expert)[2:]]))
    tiny.assert_same_weights(expert.backbone.layer1.state_dict(), former.backbone.layer1.state_dict())
    first_layers = (detector.mask_head.protonet[0].weight.flatten() for detector in (expert, former))
    assert (torch.cosine_similarity(*first_layers, dim=0) > 0.9) == (start == 'former')
    expert.bbox_head.test_cfg.score_thr = 0
    labels = tiny.predict_instances(expert)[0].labels
    assert labels.min() >= 2 and labels.max() <= 4


def test_mask_rcnn_student_is_rejected():
    with pytest.raises(InputError, match='does not work on a Mask R-CNN'):
        Increment(tiny.build_model(), ['c'])


def test_unknown_expert_start_is_rejected():
    with pytest.raises(InputError, match='scratch'):
        tiny_yolact.build_student(options={'method.expert.start': 'imagenet'})


def test_training_changes_neither_teacher_nor_any_statistic():
    model = tiny_yolact.build_student(**TRAINABLE_NORM)
    teachers = [teacher.model for teacher in model.distiller.teachers.values()]
    before = copy.deepcopy([detector.state_dict() for detector in (*teachers, model)])
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(2):
        tiny_yolact.compute_gradients(model, tiny.compute_losses(model, tiny.make_batch([[2], [3]])))
        optimizer.step()
    for teacher, weights in zip(teachers, before[:2], strict=True):
        tiny.assert_same_weights(teacher.state_dict(), weights)
        assert not any(module.training for module in teacher.modules())
    changed = {
        name for name, tensor in model.state_dict().items() if not torch.equal(tensor, before[2][name])
    }
    assert changed == {name for name, parameter in model.named_parameters() if parameter.requires_grad}


def test_fine_tuning_grows_one_head_and_keeps_its_outputs_and_semantic_channels():
    model = tiny_yolact.build_base_model(['a', 'b', 'c'])
    (before,), old_semantic = compute_outputs(model)[1], get_semantic_biases(model)
    Increment(model, ['d', 'e'], FINETUNE)
    (after,) = compute_outputs(model)[1]
    torch.testing.assert_close(after._replace(logits=after.logits[..., [0, 1, 2, 5]]), before)
    assert after.logits.softmax(2)[..., 3:5].sum(2).max() < 0.01
    assert torch.equal(get_semantic_biases(model)[:3], old_semantic)
    assert model.label_map.predictors == (('a', 'b', 'c', 'd', 'e'),)


def test_any_method_extends_any_others_checkpoint():
    model = tiny_yolact.build_base_model()
    for step, path in enumerate([FINETUNE, MULTI_TEACHER, FINETUNE, MULTI_TEACHER]):
        Increment(model, [f'new {step}'], path)
        gradients = tiny_yolact.compute_gradients(
            model, tiny.compute_losses(model, tiny.make_batch([[step + 2, 0]]))
        )
        assert gradients.keys() == {name for name, p in model.named_parameters() if p.requires_grad}
        loaded = StepCheckpoint.from_detector(tiny.perturb_weights(model), []).build()
        torch.testing.assert_close(compute_outputs(loaded), compute_outputs(model), atol=1e-4, rtol=1e-4)
        model = loaded
    assert list(map(len, model.label_map.predictors)) == [3, 2, 1]


def test_padding_does_not_move_a_mask():
    model = tiny_yolact.build_base_model()
    model.mask_head.protonet[-2].bias.data += 3
    for instances in tiny.predict_instances(model, tiny.make_batch([[], []], [(128, 128), (64, 48)])):
        assert instances.masks.any()
        for (left, top, right, bottom), mask in zip(
            instances.bboxes.int().tolist(), instances.masks, strict=True
        ):
            margin = 20  # two and a half cells of the prototypes, in a image of twice the size
            crop = mask[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
            assert crop.sum() == mask.sum()


def test_no_detections_give_empty_instances():
    instances = tiny.predict_instances(tiny_yolact.build_student(model__test_cfg__score_thr=1.0))[0]
    assert instances.masks.shape == (0, 192, 256) and instances.bboxes.shape == (0, 4)


@pytest.mark.parametrize(('key', 'value'), [('bbox_head__use_ohem', False), ('mask_head__type', 'SOLOHead')])
def test_unsupported_head_is_rejected(key, value):
    with pytest.raises(InputError, match=key.split('__')[0]):
        tiny_yolact.build_base_model(**{f'model__{key}': value})


def test_a_three_step_scenario_learns_and_keeps_its_classes(tmp_path):
    trainable = dict(model__backbone__norm_cfg__requires_grad=True, **TRAINABLE_NORM)
    phases = {'base': (500, 5e-3), 'expert': (150, 3e-3), 'increment': (200, 2e-3)}
    schedule = {
        f'schedule__{name}__{key}': value
        for name in phases
        for key, value in zip(('iters', 'lr'), phases[name], strict=True)
    }
    runner = tiny.train_scenario(
        tmp_path,
        MULTI_TEACHER,
        data=tiny.get_shapes_dataset(120, 16),
        max_iters=None,
        **TINY,
        **trainable,
        **schedule,
    )
    first, _, last = (record['segm_mAP_50'] for record in runner.records)
    assert first['base'] > 0.7 and last['base'] > 0.9 * first['base']
    assert last['intermediate'] > 0.4 and last['new'] > 0.4
    saved = tiny.load_state_dict(tmp_path / 'step_2.pth')
    assert {name.split('.')[0] for name in saved} == {
        'backbone',
        'neck',
        'bbox_head',
        'later_heads',
        'mask_head',
    }
    assert load_detector(tmp_path / 'step_2.pth').distiller is None
