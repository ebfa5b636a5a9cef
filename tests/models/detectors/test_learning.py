"""Real training that really learns, and forgets only where it should."""

import pytest
import tiny


@pytest.fixture(scope='module')
def train_method(tmp_path_factory):
    work_dir = tmp_path_factory.mktemp('runs')

    def run(method):
        config = tiny.CONFIGS / f'{method}/{method}_shapes_2-2.py'
        data = tiny.get_shapes_dataset(train=200, val=30)
        runner = tiny.train_scenario(
            work_dir / method, config, data=data, max_iters=200, base_cache=str(work_dir)
        )
        return [record['segm_mAP'] for record in runner.records]

    return run


def test_fine_tuning_forgets_the_base_classes(train_method):
    first, _, last = train_method('finetune')
    assert first['base'] > 0.5
    assert last['new'] > 0.3
    assert last['base'] < 0.1


def test_ykd_keeps_the_base_classes(train_method):
    first, _, last = train_method('ykd')
    assert last['base'] > 0.8 * first['base']
    assert min(last['intermediate'], last['new']) > 0.2


def test_retain_forgets_nothing(train_method):
    first, second, last = train_method('retain')
    assert (last['base'], last['intermediate']) == pytest.approx((first['base'], second['new']), abs=0.005)
    assert min(last['intermediate'], last['new']) > 0.4
