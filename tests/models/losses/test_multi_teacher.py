"""The losses against worked values, and what sample reaches."""

import contextlib

import pytest
import tiny
import tiny_yolact
import torch

from mmcis.models.losses.multi_teacher import BoxL2, ClassL2, InstanceL2
from mmcis.utils.errors import InputError

NEW = ((2, 3), (3,))
TERMS = ('instance', 'cls', 'bbox')
FORMER, EXPERT = ([f'loss_{teacher}_{term}' for term in TERMS] for teacher in ('former', 'expert'))
GT_LOSSES = ['loss_cls', 'loss_bbox', 'loss_mask', 'loss_segm']


def make_outputs(prototypes, *heads):
    logits, deltas, coefficients = (
        [torch.tensor(values) for values in field] for field in zip(*heads, strict=True)
    )
    return dict(mask_factors=(torch.tensor(prototypes), coefficients), head_logits=logits, head_deltas=deltas)


def compute_loss(loss, student, teacher):
    return loss(student[loss.reads], teacher[loss.reads])


def test_losses_match_the_equations():
    student = make_outputs([1.0, 3.0], ([1.0, 2.0, 7.0], [0.0, 0.0, 1.0, 1.0], [0.5, -0.5]))
    teacher = make_outputs([0.0, 1.0], ([2.0, 5.0, 0.0], [2.0, 0.0, 1.0, 3.0], [0.5, 0.5]))
    assert compute_loss(InstanceL2(loss_weight=10), student, teacher) == 10 * ((1 + 4) / 2 + (0 + 1) / 2)
    assert compute_loss(ClassL2(loss_weight=2), student, teacher) == 2 * (1 + 9) / 2
    assert compute_loss(ClassL2(background=True), student, teacher) == pytest.approx((1 + 9 + 49) / 3)
    assert compute_loss(BoxL2(), student, teacher) == (4 + 0 + 0 + 4) / 4


def test_heads_have_equal_weight():
    student = make_outputs([0.0], ([1.0, 3.0, 0.0], [0.0], [0.0]), ([4.0, 0.0], [0.0], [0.0]))
    teacher = make_outputs([0.0], ([0.0, 0.0, 0.0], [0.0], [0.0]), ([0.0, 0.0], [0.0], [0.0]))
    assert compute_loss(ClassL2(), student, teacher) == ((1 + 9) / 2 + 16) / 2


@pytest.mark.parametrize(
    ('terms', 'head_name'), [(FORMER, 'bbox_head'), (EXPERT, 'later_heads'), (GT_LOSSES, 'later_heads')]
)
def test_each_loss_reaches_only_its_own_head(terms, head_name):
    model = tiny_yolact.build_student()
    losses = tiny.compute_losses(model, tiny_yolact.make_batch(NEW))
    gradients = tiny_yolact.compute_gradients(model, {name: losses[name] for name in terms})
    parts = {name.split('.')[0] for name, gradient in gradients.items() if gradient.any()}
    assert parts == {'backbone', 'neck', 'mask_head', head_name}
    (classifier,) = (gradient for name, gradient in gradients.items() if name.endswith('conv_cls.bias'))
    assert classifier.view(3, 3).any(0).tolist() == [True, True, terms is GT_LOSSES]


def make_factors(names, factor):
    return dict.fromkeys(names, factor)


@pytest.mark.parametrize(
    ('key', 'value', 'factors'),
    [
        ('method.teacher', None, make_factors(FORMER, 0)),
        ('method.expert', None, make_factors(EXPERT, 0)),
        ('method.distillation.losses.instance', None, make_factors([FORMER[0], EXPERT[0]], 0)),
        ('method.distillation.losses.cls', None, make_factors([FORMER[1], EXPERT[1]], 0)),
        ('method.distillation.losses.bbox', None, make_factors([FORMER[2], EXPERT[2]], 0)),
        ('method.distillation.losses.instance.loss_weight', 5, make_factors([FORMER[0], EXPERT[0]], 0.5)),
        ('method.teacher.weight', 20, make_factors(FORMER, 2)),
        ('method.expert.weight', 3, make_factors(EXPERT, 3)),
        ('method.distillation.ground_truth_weight', 2, make_factors(GT_LOSSES, 2)),
    ],
)
def test_each_ablation_and_sweep_takes_one_override(key, value, factors):
    def run(options):
        model = tiny_yolact.build_base_model()
        tiny_yolact.Increment(
            model, ['c', 'd'], tiny.CONFIGS / 'multi_teacher/multi_teacher_voc_19-1.py', options
        )
        torch.manual_seed(1)
        tiny.perturb_weights(model.neck)
        return model, tiny.compute_losses(model, tiny_yolact.make_batch(NEW))

    (_, default_losses), (model, losses) = run({}), run({key: value})
    expected = {
        name: loss * factors.get(name, 1) for name, loss in default_losses.items() if factors.get(name) != 0
    }
    assert len(model.heads) == 2 and losses.keys() == expected.keys() and min(losses.values()) > 0
    if key != 'method.expert':  # without which the new head starts elsewhere
        torch.testing.assert_close(losses, expected)
    trainable = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    assert tiny_yolact.compute_gradients(model, losses).keys() == trainable


def test_sampling_one_old_head_is_unbiased():
    model, data = (
        tiny_yolact.build_student(2, options={'method.teacher.max_heads': 1}),
        tiny_yolact.make_batch([[4]]),
    )
    trainable = {name for name, parameter in model.named_parameters() if parameter.requires_grad}
    sampled = set()
    for _ in range(8):
        losses = tiny.compute_losses(model, data)
        sampled.add(losses['loss_former_bbox'].item())
        assert tiny_yolact.compute_gradients(model, losses).keys() == trainable
    model.distiller.former.max_heads = None
    assert len(sampled) == 2
    assert sum(sampled) / 2 == pytest.approx(tiny.compute_losses(model, data)['loss_former_bbox'].item())


def test_teacher_without_losses_is_rejected():
    with pytest.raises(InputError, match=r'method\.distillation'):
        tiny_yolact.build_student(options={'method.distillation': None})


@pytest.mark.parametrize('labels', [NEW, ((), ()), ((0,), (1,)), ((2,), ())])
@pytest.mark.parametrize('autocast', [False, True])
def test_any_batch_gives_finite_losses_and_every_weight_a_gradient(labels, autocast):
    model = tiny_yolact.build_student()
    with torch.autocast('cpu', enabled=autocast):
        losses = tiny.compute_losses(model, tiny.make_batch(labels))
    assert all(loss.isfinite() and loss.dtype == torch.float32 for loss in losses.values())
    assert (losses['loss_mask'] > 0) == any(label >= 2 for image in labels for label in image)
    gradients = tiny_yolact.compute_gradients(model, losses)
    assert gradients.keys() == {name for name, p in model.named_parameters() if p.requires_grad}
    assert all(gradient.isfinite().all() for gradient in gradients.values())


def test_a_box_without_width_is_not_learned():
    data = tiny_yolact.make_batch([[0]])
    data['data_samples'][0].gt_instances.bboxes[0] = torch.tensor([20, 10, 20, 50])
    losses = tiny.compute_losses(tiny_yolact.build_base_model(), data)
    assert losses['loss_bbox'] == losses['loss_mask'] == 0


def test_max_masks_to_train_is_an_unbiased_limit():
    model = tiny_yolact.build_base_model(model__mask_head__max_masks_to_train=1)
    sampled = [
        tiny.compute_losses(model, tiny_yolact.make_batch([[0, 1]]))['loss_mask'].item() for _ in range(60)
    ]
    model.mask_head.max_masks_to_train = 100
    assert len(set(sampled)) > 1
    assert sum(sampled) / 60 == pytest.approx(
        tiny.compute_losses(model, tiny_yolact.make_batch([[0, 1]]))['loss_mask'].item(), 0.1
    )


@pytest.mark.parametrize('role', ['student', 'expert'])
def test_a_known_object_is_not_background(role):
    increment = tiny_yolact.Increment(tiny_yolact.build_base_model(), ['c'])
    model = increment.detector if role == 'student' else increment.expert
    head, calls = model.heads[-1], []
    head.train_cfg.neg_pos_ratio = 10**6
    compute_losses = head.compute_losses
    head.compute_losses = lambda *args: calls.append(args) or compute_losses(*args)
    loss = tiny.compute_losses(model, tiny_yolact.make_batch([[0]]))['loss_cls']
    ((outputs, featmap_sizes, gt),) = calls
    trained = torch.autograd.grad(loss, outputs.logits)[0][0].any(1)
    overlaps = head.assigner.iou_calculator(head.get_flat_anchors(featmap_sizes).bboxes, gt.bboxes[0])[:, 0]
    assert overlaps.max() >= 0.4
    assert torch.equal(trained, overlaps < 0.4)


def test_the_loss_never_reads_a_value_from_the_device(monkeypatch):
    monkeypatch.setattr(torch, 'autocast', lambda *_, **__: contextlib.nullcontext())  # It rejects 'meta'
    model = tiny_yolact.build_student().train()
    data = model.data_preprocessor(tiny.make_batch(NEW), True)
    # Meta tensors hold no values, and do not mix with the CPU's.
    losses = model.to('meta').loss(
        data['inputs'].to('meta'), [sample.to('meta') for sample in data['data_samples']]
    )
    assert len(losses) == 10 and all(loss.is_meta for loss in losses.values())
