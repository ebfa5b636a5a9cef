"""What growing the model keeps, and what takes part in training."""

import copy
from types import SimpleNamespace

import pytest
import tiny
import torch
from tiny import Increment, build_incremental_model

from mmcis.models import RetainDetector
from mmcis.models.roi_heads.roi_features import RoIFeatures
from mmcis.models.roi_heads.roi_outputs import RoIOutputs
from mmcis.utils.errors import InputError

METHODS = ['finetune', 'ilod', 'faster_ilod', 'mma', 'ykd', 'retain_side_network', 'independent']
ROIS = torch.tensor([[0, 3, 5, 60, 40], [0, 20, 10, 30, 50.0]])


def compute_roi_outputs(model):
    torch.manual_seed(1)
    outputs = RoIOutputs(RoIFeatures(model.roi_head, model.extract_feat(torch.randn(1, 3, 64, 64))), ROIS)
    return outputs.logits, outputs.deltas, outputs.compute_mask_logits(torch.arange(2))


def test_parameter_counts_match_the_paper():
    model = tiny.build_model(tiny.CONFIGS / 'ykd/ykd_voc_10-2.py', [list('abcdefghijklmnopqrst')])

    def count_millions(module):
        # The paper's frozen BatchNorm holds buffers, not parameters.
        layers = [layer for layer in module.modules() if not isinstance(layer, torch.nn.BatchNorm2d)]
        return sum(p.numel() for layer in layers for p in layer.parameters(recurse=False)) / 1e6

    assert round(count_millions(model), 1) == 35.3
    model.add_branch()
    assert 8.2 <= count_millions(model.branches) <= 8.3


@pytest.mark.parametrize('agnostic', [False, True])
def test_head_growth_preserves_old_outputs(agnostic):
    model = build_incremental_model('finetune', 0, model__roi_head__bbox_head__reg_class_agnostic=agnostic)
    logits, deltas, masks = compute_roi_outputs(model)
    model.add_classes(['c', 'd', 'e'])
    new_logits, new_deltas, new_masks = compute_roi_outputs(model)
    assert (new_logits.shape[1], new_deltas.shape[1], new_masks.shape[1]) == (6, 1 if agnostic else 5, 5)
    torch.testing.assert_close(new_logits[:, [0, 1, -1]], logits)
    torch.testing.assert_close(new_deltas[:, :2], deltas)
    torch.testing.assert_close(new_masks[:, :2], masks)


@pytest.mark.parametrize('method', METHODS)
def test_update_changes_neither_earlier_steps_nor_teacher(method):
    model = build_incremental_model(method, num_increments=2)
    if isinstance(model, RetainDetector):
        earlier_modules, frozen_modules = model.adapters[:-1], [model.base]
    else:
        earlier_modules, frozen_modules = (
            model.branches,
            [model.backbone.layer1, *filter(None, [model.distiller])],
        )
    frozen_modules.append(earlier_modules)
    before = copy.deepcopy([module.state_dict() for module in frozen_modules])
    calls = []
    for module in earlier_modules:
        module.register_forward_hook(lambda *call: calls.append(call))
    with model.offload_frozen_modules():
        trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
        start = [parameter.clone() for parameter in trainable]
        model.parse_losses(tiny.compute_losses(model, tiny.make_batch([(4, 5), (5,)])))[0].backward()
        torch.optim.AdamW(model.parameters(), weight_decay=1).step()
    assert not calls
    assert not any(map(torch.equal, trainable, start))
    assert not (model.distiller and any(module.training for module in model.distiller.roi_head.modules()))
    for module, weights in zip(frozen_modules, before, strict=True):
        tiny.assert_same_weights(module.state_dict(), weights)


@pytest.mark.parametrize('method', METHODS)
def test_training_weight_count_does_not_grow_with_steps(method):
    def count_weights(steps):
        model = build_incremental_model(method, steps)
        with model.offload_frozen_modules():
            return sum(tensor.numel() for tensor in model.state_dict().values())

    assert count_weights(5) < 1.02 * count_weights(1)


@pytest.mark.parametrize('method', METHODS)
def test_empty_batch_gives_every_parameter_a_gradient(method):
    model = build_incremental_model(method)
    with model.offload_frozen_modules():
        total = model.parse_losses(tiny.compute_losses(model, tiny.make_batch([(), ()])))[0]
        total.backward()
        gradients = [parameter.grad for parameter in model.parameters() if parameter.requires_grad]
    assert total.isfinite()
    assert all(gradient is not None and gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(('method', 'shares_features'), [('ykd', True), ('mma', False)])
def test_only_the_y_teacher_reads_the_students_features(method, shares_features):
    model = build_incremental_model(method)
    trunk, gt = torch.randn(1, 16, 16, 16), SimpleNamespace(image_size=torch.tensor([[[64.0, 64]]]))
    feats = [[torch.randn(1, 32, side, side) for side in (8, 4)] for _ in range(2)]
    outputs = [model.distiller.forward_teacher(trunk, levels, gt).outputs['former'] for levels in feats]
    assert torch.equal(outputs[0]['rpn'], outputs[1]['rpn']) != shares_features


def test_single_branch_predicts_as_a_model_without_branches():
    model = build_incremental_model('ykd')
    single = tiny.build_model(steps=model.scenario.steps)
    single.load_state_dict(model.state_dict(), strict=False)
    for branch in (-1, 0):
        model.test_cfg.branch = branch
        for actual, expected in zip(
            tiny.predict_instances(model), tiny.predict_instances(single), strict=True
        ):
            tiny.assert_same_instances(actual, expected)
        single.load_state_dict(model.branches[0].state_dict(), strict=False)
    model.test_cfg.branch = 2
    with pytest.raises(InputError, match='has 2'):
        tiny.predict_instances(model)


@pytest.mark.parametrize('method', ['retain_side_network', 'independent'])
def test_adapters_preserve_earlier_detections(method):
    no_limit = dict(model__test_cfg__rcnn__max_per_img=1000)
    models = [build_incremental_model(method, steps, **no_limit) for steps in (1, 2)]
    for before, after in zip(*map(tiny.predict_instances, models), strict=True):
        assert set(after.labels.tolist()) == set(range(6))
        tiny.assert_same_instances(after[after.labels < 4], before)


@pytest.mark.parametrize('method', ['retain_side_network', 'independent'])
def test_adapter_starts_as_the_base_model_with_its_mean_class(method):
    model = build_incremental_model('retain_side_network', 0)
    logits, deltas, masks = compute_roi_outputs(model)
    model = Increment(model, ['c'], tiny.CONFIGS / f'_base_/methods/{method}.py').detector
    torch.manual_seed(1)
    features = model.adapters[0](model.extract_backbone_features(torch.randn(1, 3, 64, 64)))
    outputs = RoIOutputs(RoIFeatures(model.adapters[0].roi_head, features), ROIS)
    expected = (
        torch.stack([logits[:, :2].mean(1), logits[:, 2]], 1),
        deltas.mean(1, True),
        masks.mean(1, True),
    )
    torch.testing.assert_close(
        (outputs.logits, outputs.deltas, outputs.compute_mask_logits(torch.arange(2))),
        expected,
        atol=1e-4,
        rtol=0,
    )


def test_adapter_ignores_known_objects():
    model = build_incremental_model('retain_side_network', model__train_cfg__rcnn__sampler__num=1000)
    counts = []
    model.adapters[0].roi_head.bbox_head.loss_cls.register_forward_pre_hook(
        lambda _, call: counts.append(
            [int(call[2][(call[1] == 2) == background].sum()) for background in (False, True)]
        )
    )
    for label in (3, 0):
        tiny.compute_losses(model, tiny.make_batch([(label,)]))
    (positives, negatives), as_known = counts
    assert positives > 0
    assert as_known == [0, negatives]


def test_model_with_adapters_rejects_a_method_that_trains_its_backbone():
    with pytest.raises(InputError, match='retain'):
        Increment(build_incremental_model('retain_side_network'), ['x'], tiny.YKD)


@pytest.mark.parametrize(
    ('override', 'cause'),
    [
        (dict(model__train_cfg__rcnn__sampler__neg_pos_ub=3), 'neg_pos_ub'),
        (dict(model__roi_head__bbox_head__loss_bbox__type='GIoULoss'), 'L1'),
        (dict(model__test_cfg__rcnn__nms__type='soft_nms'), 'plain NMS'),
    ],
)
def test_unimplemented_option_is_rejected(override, cause):
    with pytest.raises(InputError, match=cause):
        tiny.build_model(**override)


@pytest.mark.parametrize('method', ['ykd', 'retain_side_network'])
def test_no_detections_give_empty_instances(method):
    for instances in tiny.predict_instances(
        build_incremental_model(method, model__test_cfg__rcnn__score_thr=1.0)
    ):
        assert (len(instances), instances.masks.ndim, instances.bboxes.shape) == (0, 3, (0, 4))


@pytest.mark.parametrize(
    'hook',
    [
        dict(type='HeadAveragingHook'),
        dict(type='BranchGrowthHook'),
        dict(type='TeacherSnapshotHook', losses={}),
    ],
)
def test_hook_that_needs_a_training_model_is_rejected_beside_an_adapter(hook):
    with pytest.raises(InputError, match=f'{hook["type"]} acts on a model that keeps training'):
        Increment(
            tiny.build_model(), ['c'], tiny.CONFIGS / '_base_/methods/independent.py', {'method.other': hook}
        )
