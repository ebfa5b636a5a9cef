"""Renaming, removing and merging classes."""

import copy

import pytest
import tiny
import tiny_retain
import torch

from mmcis.checkpoints import StepCheckpoint
from mmcis.checkpoints.editing import edit_classes
from mmcis.checkpoints.export import export_to_mmdet
from mmcis.checkpoints.merging import merge_checkpoints
from mmcis.datasets.image_io import read_image
from mmcis.models import RetainDetector
from mmcis.utils.errors import InputError

FORMAT_1 = tiny.ROOT / 'tests/fixtures/format_1'


def load_fixture(name='retain'):
    return StepCheckpoint.load(FORMAT_1 / f'{name}.pth')


def get_scores(checkpoint):
    """Return the sorted scores of each class."""
    data = tiny.make_batch([()], [(128, 128)])
    data['inputs'] = [torch.from_numpy(read_image(FORMAT_1 / 'added_classes.png')).permute(2, 0, 1)]
    instances = checkpoint.build().predict_all(data, score_thr=0.02, max_detections=1000)[0].pred_instances
    classes = enumerate(checkpoint.scenario.classes)
    return {name: instances.scores[instances.labels == label].tolist() for label, name in classes}


def add_adapter(checkpoint, names, seed, use_encoder=False):
    """Return `checkpoint` with an untrained adapter for `names`."""
    detector = RetainDetector.wrap(checkpoint.build())
    torch.manual_seed(seed)
    if use_encoder and detector.encoder is None:
        tiny.perturb_weights(
            detector.add_encoder(dict(type='DINOv2Encoder', **tiny_retain.ENCODER_CFG)).requires_grad_()
        )
    detector.add_adapter(names, dict(type='DenseAdapter', channels=16, use_encoder=use_encoder))
    return StepCheckpoint.from_detector(detector, checkpoint.test_pipeline)


@pytest.mark.parametrize('name', ['mask_rcnn', 'yolact', 'retain'])
def test_edit_keeps_the_scores_of_the_other_classes(name, tmp_path):
    checkpoint = load_fixture(name)
    checkpoint.score_thrs = dict(circle=0.1, square=0.2, triangle=0.4)
    before, original = get_scores(checkpoint), copy.deepcopy(checkpoint.model_cfg)
    edit_classes(checkpoint, rename=dict(circle='diamond', diamond='circle'), remove=['square']).save(
        tmp_path / 'a.pth'
    )
    edited = StepCheckpoint.load(tmp_path / 'a.pth')
    del before['square']
    assert before['circle'] != before['diamond']
    assert get_scores(edited) == {**before, 'circle': before['diamond'], 'diamond': before['circle']}
    assert edited.scenario.steps[:2] == (('diamond',), ('triangle', 'circle'))
    assert edited.score_thrs == dict(diamond=0.1, triangle=0.4)
    assert checkpoint.model_cfg == original


def test_edit_drops_an_adapter_that_reports_no_class():
    checkpoint = load_fixture()
    edited = edit_classes(checkpoint, remove=['cross'])
    assert len(edited.build().adapters) == 1 and edited.step == checkpoint.step
    assert get_scores(edited)['star'] == get_scores(checkpoint)['star'] != []
    base = edit_classes(checkpoint, remove=['cross', 'star'])
    tiny.assert_same_weights(base.state_dict, load_fixture('mask_rcnn').state_dict)


def test_edit_drops_an_encoder_that_no_adapter_reads():
    checkpoint = add_adapter(load_fixture(), ['kite'], seed=0, use_encoder=True)
    tiny.assert_same_weights(edit_classes(checkpoint, remove=['kite']).state_dict, load_fixture().state_dict)


def test_edit_can_remove_every_class_of_the_base():
    checkpoint = load_fixture()
    edited = edit_classes(checkpoint, remove=['circle', 'square', 'triangle', 'diamond'])
    assert get_scores(edited) == {name: get_scores(checkpoint)[name] for name in ('cross', 'star')}


def test_model_with_a_removed_class_is_not_exported_to_mmdet(tmp_path):
    checkpoint = StepCheckpoint.from_detector(tiny.build_model(), load_fixture().test_pipeline)
    with pytest.raises(InputError, match='removed'):
        export_to_mmdet(edit_classes(checkpoint, remove=['a']), tmp_path)


@pytest.mark.parametrize(
    ('changes', 'message'),
    [
        (dict(remove=['circel']), "Did you mean 'circle'"),
        (dict(rename=dict(circle='Square ')), "clashes with the class 'square'"),
        (dict(rename=dict(circle='x', square='x')), "clashes with the class 'x'"),
        (dict(rename=dict(circle=' ')), 'not empty'),
        (dict(rename=dict(circle='x'), remove=['circle']), 'both renamed and removed'),
        (dict(remove=['circle', 'square', 'triangle', 'diamond']), 'without a class'),
    ],
)
def test_invalid_edit_is_rejected(changes, message):
    with pytest.raises(InputError, match=message):
        edit_classes(load_fixture('mask_rcnn'), **changes)


@pytest.mark.parametrize('base_name', ['mask_rcnn', 'retain'])
def test_merge_equals_adding_the_adapters_in_turn(base_name):
    base = load_fixture(base_name)
    first, second = add_adapter(base, ['kite'], 1), add_adapter(base, ['moon', 'circle'], 2, use_encoder=True)
    merged, expected = (
        merge_checkpoints(first, second),
        add_adapter(first, ['moon', 'circle'], 2, use_encoder=True),
    )
    assert merged.model_cfg == expected.model_cfg
    tiny.assert_same_weights(merged.state_dict, expected.state_dict)


def test_merged_adapter_keeps_its_token_resolution(tmp_path):
    base = load_fixture('mask_rcnn')
    first, second = (add_adapter(base, [name], 1, use_encoder=True) for name in ('kite', 'moon'))
    second.state_dict['adapters.0.statistics.instance_counts'] += 1
    second.model_cfg['adapter_encoder']['scale'] = 0.5
    merged = merge_checkpoints(first, second)
    merged.save(tmp_path / 'merged.pth')
    data = first.build().data_preprocessor(tiny.make_batch([()], [(128, 128)]))
    first_logits, second_logits, merged_logits = (
        checkpoint.build()(**data, mode='tensor')[-1][0]
        for checkpoint in (first, second, StepCheckpoint.load(tmp_path / 'merged.pth'))
    )
    assert merged_logits.equal(second_logits) and not merged_logits.equal(first_logits)


@pytest.mark.parametrize(
    ('make_second', 'message'),
    [
        (lambda base: add_adapter(load_fixture('yolact'), ['moon'], 2), 'different weights'),
        (lambda base: add_adapter(base, ['kite'], 2), "Both add 'kite'"),
        (lambda base: add_adapter(base, ['Kite'], 2), r"Both add 'kite' \(as 'Kite'\)"),
        (
            lambda base: add_adapter(edit_classes(base, remove=['circle']), ['moon'], 2),
            "'circle' in the first and removed",
        ),
        (lambda base: add_adapter(base, ['moon'], 2, use_encoder=True), 'encoders differ'),
        (lambda base: base, 'adds nothing'),
    ],
)
def test_invalid_merge_is_rejected(make_second, message):
    base = load_fixture('mask_rcnn')
    with pytest.raises(InputError, match=message):
        merge_checkpoints(add_adapter(base, ['kite'], 1, use_encoder=True), make_second(base))
