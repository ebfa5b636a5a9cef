"""Ignored regions and classes in every method's losses, and masks in bounded memory."""

import pytest
import tiny
import tiny_yolact
import torch
from mmengine.structures import InstanceData

from mmcis.models.task_modules import assignment, gt_batch
from mmcis.models.task_modules.gt_batch import GroundTruthBatch
from mmcis.structures.label_map import LabelMap

METHODS = [
    'finetune',
    'ilod',
    'faster_ilod',
    'mma',
    'ykd',
    'retain_side_network',
    'independent',
    'multi_teacher',
]
BACKGROUND_LOSSES = ('loss_rpn_cls', 'loss_cls', 'loss_segm')


def build_model(method):
    return tiny_yolact.build_student() if method == 'multi_teacher' else tiny.build_incremental_model(method)


def compute_background_losses(model, **fields):
    """Return the classification losses on an image without objects."""
    data = tiny.make_batch([()])
    if 'bboxes' in fields:
        data['data_samples'][0].ignored_instances = InstanceData(bboxes=torch.tensor(fields.pop('bboxes')))
    data['data_samples'][0].set_metainfo(fields)
    torch.manual_seed(0)
    losses = tiny.compute_losses(model, data)
    return {name: losses[name].item() for name in BACKGROUND_LOSSES if name in losses}


@pytest.mark.parametrize('method', METHODS)
def test_ignored_regions_and_classes_are_not_trained_as_background(method):
    model = build_model(method)
    baseline = compute_background_losses(model)
    assert len(baseline) == 2 and min(baseline.values()) > 0
    zeros = dict.fromkeys(baseline, 0)
    assert compute_background_losses(model, bboxes=[[-500.0, -500, 500, 500]]) == zeros
    assert compute_background_losses(model, ignored_labels=(2, 3)) == zeros
    assert compute_background_losses(model, bboxes=[[900.0, 900, 950, 950]]) == baseline
    assert 0 < compute_background_losses(model, ignored_labels=(3,))['loss_cls'] < baseline['loss_cls']


def test_ignored_class_counts_as_background_only_on_background_samples():
    samples = tiny.make_batch([(), ()])['data_samples']
    samples[0].set_metainfo(dict(ignored_labels=(0, 2), batch_input_shape=(8, 8)))
    gt = GroundTruthBatch(samples, LabelMap.from_cfg([['a'], ['b', 'c']], [['a'], ['b', 'c']]), ['b', 'c'])
    probs = torch.tensor([0.2, 0.3, 0.5]).expand(2, 2, 3)
    merged = gt.merge_ignored_logits(probs.log(), torch.tensor([[True, False], [True, True]])).softmax(-1)
    expected = probs.clone()
    expected[0, 0] = torch.tensor([0.2, 0, 0.8])
    torch.testing.assert_close(merged, expected)


@pytest.mark.parametrize('method', ['ykd', 'multi_teacher'])
def test_losses_do_not_depend_on_the_chunk_sizes(method, monkeypatch):
    def compute_losses():
        torch.manual_seed(0)
        return tiny.compute_losses(model, tiny.make_batch([(2, 3, 3, 2, 2), (3, 2)]))

    model = build_model(method)
    expected = compute_losses()
    monkeypatch.setattr(gt_batch, 'MAX_MASK_PIXELS', 2 * 96 * 128)
    monkeypatch.setattr(assignment, 'MAX_IOU_ELEMENTS', 1)
    torch.testing.assert_close(compute_losses(), expected, rtol=0, atol=0)
