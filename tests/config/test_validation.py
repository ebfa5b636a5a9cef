import pytest

from mmcis.config import load_config
from mmcis.config.validation import check_config
from mmcis.utils.errors import InputError

BASE = """_base_ = 'mmcis::ykd/ykd_shapes_2-2.py'
root = 'data'
large_scale = (640, 640)
train_dataloader = dict(dataset=dict(data_root=root))
"""


def check_child_config(directory, source, cfg_options=None, base=BASE):
    (directory / 'base.py').write_text(base)
    (directory / 'child.py').write_text(f"_base_ = './base.py'\n{source}\n")
    check_config(load_config(directory / 'child.py', cfg_options))


@pytest.mark.parametrize(
    'source',
    [
        '',
        'size = 4\ntrain_dataloader = dict(batch_size=size)',
        "scheduler = 'cosine'\nschedule = dict(base=dict(decay=scheduler))",
        'h, w = 3, 4\nnames = []\nfor n in range(h): names.append(n)\nscenario = dict(order=names)',
        "root = 'other'\nwork_dir = f'{root}/run'",
        'work_dir = {{_base_.root}}',
        '_note = 1\nload_from = None',
        "train_dataloader = dict(persistent_workers=True, sampler=dict(type='DefaultSampler', shuffle=True))",
    ],
)
def test_helper_variables_and_mmdet_defaults_are_accepted(tmp_path, source):
    check_child_config(tmp_path, source)


@pytest.mark.parametrize(
    ('source', 'message'),
    [
        ('shedule = dict(increment=dict(lr=0.5))', 'Did you mean `schedule`'),
        ("shedule = dict()\nshedule['base'] = 1\nshedule.update(a=1)", 'Did you mean `schedule`'),
        ('lr = 0.5', r'Did you mean `schedule.<phase>.lr`'),
        ("root = 'other'", '`root`, so setting it has no effect'),
        ('train_dataloader = dict(num_worker=2)', 'Did you mean `train_dataloader.num_workers`'),
    ],
)
def test_unread_key_is_rejected(tmp_path, source, message):
    with pytest.raises(InputError, match=message):
        check_child_config(tmp_path, source)


def test_misspelled_key_in_base_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match='Did you mean `method`'):
        check_child_config(tmp_path, '', base=BASE + 'methods = dict(branch=None)')


def test_overriding_helper_variable_is_rejected(tmp_path):
    with pytest.raises(InputError, match='`root`, so setting it has no effect'):
        check_child_config(tmp_path, '', {'root': 'other'})
