import json
import math

import pytest
import tiny
import torch

from mmcis.analysis.cka import LinearCKA, compute_class_cka
from mmcis.analysis.pairs import load_pair
from mmcis.analysis.swap import swap_extractor
from mmcis.analysis.sweep import sweep_averaging
from mmcis.checkpoints.averaging import average_heads
from mmcis.utils.errors import InputError


@pytest.fixture(scope='module')
def run(tmp_path_factory):
    averaging = dict(type='HeadAveragingHook', weight=0.25)
    return tiny.train_scenario(tmp_path_factory.mktemp('run'), max_iters=60, method__averaging=averaging)


def get_step_path(run, step):
    return run.work_directory.path / f'step_{step}.pth'


def test_averaging_mixes_shared_rows_and_keeps_the_rest(run):
    earlier, later = load_pair(get_step_path(run, 0), get_step_path(run, 2))
    old, new, mixed = (
        checkpoint.state_dict for checkpoint in (earlier, later, average_heads(earlier, later, 0.25))
    )
    rows = {
        'bbox_head.fc_cls.weight': [0, 1, 6],
        'bbox_head.fc_cls.bias': [0, 1, 6],
        'bbox_head.fc_reg.weight': list(range(8)),
        'mask_head.conv_logits.weight': [0, 1],
        'bbox_head.shared_fcs.0.weight': slice(None),
    }
    for name, shared in {
        **{f'roi_head.{key}': index for key, index in rows.items()},
        'rpn_head.rpn_cls.bias': slice(None),
    }.items():
        expected = new[name].clone()
        expected[shared] = 0.25 * old[name] + 0.75 * new[name][shared]
        assert not torch.equal(expected, new[name])
        torch.testing.assert_close(mixed[name], expected)
    assert all(torch.equal(mixed[name], new[name]) for name in new if 'head' not in name)


def test_the_hook_evaluates_a_file_of_its_own_and_never_feeds_the_next_step(run, tmp_path):
    tiny.train_scenario(tmp_path, max_iters=60)
    tiny.assert_same_weights(
        tiny.load_state_dict(get_step_path(run, 2)), tiny.load_state_dict(tmp_path / 'step_2.pth')
    )
    expected = average_heads(*load_pair(get_step_path(run, 1), get_step_path(run, 2)), 0.25)
    tiny.assert_same_weights(
        tiny.load_state_dict(run.work_directory.path / 'step_2_averaged.pth'), expected.state_dict
    )
    assert ['variants' in record for record in run.records] == [False, True, True]


def test_the_command_writes_the_average_and_overwrites_nothing(run, tmp_path):
    arguments = get_step_path(run, 1), get_step_path(run, 2), '--out', tmp_path / 'mixed.pth'
    assert tiny.run_tool('average_heads', *arguments).returncode == 0
    tiny.assert_same_weights(
        tiny.load_state_dict(tmp_path / 'mixed.pth'),
        tiny.load_state_dict(run.work_directory.path / 'step_2_averaged.pth'),
    )
    assert 'exists already' in tiny.run_tool('average_heads', *arguments).stderr


def test_the_sweep_gives_the_runs_own_metrics(run, tmp_path):
    sweep_averaging(tiny.build_config(tmp_path), get_step_path(run, 1), get_step_path(run, 2), [0.25, 0])
    plain, mixed = json.loads((tmp_path / 'averaging.json').read_text())
    assert plain['segm_mAP']['all'] > 0
    assert plain['per_class'] == run.records[2]['per_class']
    assert mixed['per_class'] == run.records[2]['variants']['averaged']['per_class']
    assert (tmp_path / 'averaging.png').read_bytes().startswith(b'\x89PNG')


def test_checkpoints_in_the_wrong_order_are_rejected(run):
    with pytest.raises(InputError, match='earlier step'):
        load_pair(get_step_path(run, 2), get_step_path(run, 1))


def compute_cka(first, second):
    alignment = LinearCKA()
    for pair in zip(first.split(3), second.split(3), strict=True):
        alignment.update(*pair)
    return alignment.compute()


def test_cka_against_worked_values():
    first = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]])
    # X'X = 2I, Y'Y = X'Y = diag(2, 0): 4 / (sqrt(8) * 2).
    assert compute_cka(first, first * torch.tensor([1, 0])) == pytest.approx(1 / math.sqrt(2))
    rotation = torch.tensor([[0.6, 0.8], [-0.8, 0.6]])
    assert compute_cka(first, 5 * first @ rotation + 7) == pytest.approx(1)


def test_cka_covers_classes_that_neither_step_saw(run, tmp_path):
    values = compute_class_cka(tiny.build_config(tmp_path), get_step_path(run, 0), get_step_path(run, 1))
    assert tuple(values) == run.scenario.classes
    assert all(0 < value < 1 for value in values.values())


def test_the_swap_equals_each_branch_used_alone(run, tmp_path):
    records = swap_extractor(tiny.build_config(tmp_path), get_step_path(run, 0), get_step_path(run, 2))
    model = run.load_step_checkpoint(2).build()
    for model.test_cfg.branch, record in zip((0, 2), records.values(), strict=True):
        assert record['per_class_50'] == run.evaluator.evaluate(model)['per_class_50']
    assert len({record['segm_mAP_50']['all'] for record in records.values()}) == 2
