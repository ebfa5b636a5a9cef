import json
import subprocess
import sys

import pytest
from evaluation.synthetic_runs import build_metrics

from mmcis.evaluation.results import (
    add_agreement,
    build_step_record,
    get_scalars,
    read_results,
    write_results,
)
from mmcis.evaluation.tables import format_results_table
from mmcis.structures.scenario import Scenario
from mmcis.utils.errors import InputError

SCENARIO = Scenario.from_steps([['a', 'b', 'unseen'], ['车'], ['d']])


def build_records(*step_aps):
    records = []
    for step, segm in enumerate(step_aps):
        aps = dict(segm=segm, segm_50=dict.fromkeys(segm, 1.0), bbox=dict.fromkeys(segm, 0.5))
        metrics = {key: build_metrics(class_aps) for key, class_aps in aps.items()}
        records.append(build_step_record(SCENARIO.get_prefix(step), metrics, records))
    return records


@pytest.fixture
def records():
    return build_records(
        {'a': 0.6, 'b': 0.2, 'unseen': None},
        {'a': 0.5, 'b': 0.4, 'unseen': None, '车': 0.3},
        {'a': 0.1, 'b': 0.3, 'unseen': None, '车': 0.4, 'd': None},
    )


def test_groups_exclude_classes_without_instances(records):
    assert records[0]['segm_mAP'] == dict(base=0.4, intermediate=None, new=None, all=0.4)
    assert records[1]['segm_mAP'] == pytest.approx(dict(base=0.45, intermediate=None, new=0.3, all=0.4))
    assert records[2]['segm_mAP'] == pytest.approx(dict(base=0.2, intermediate=0.4, new=None, all=0.8 / 3))
    assert records[2]['classes'] == ['d']
    assert (records[2]['segm_mAP_50']['all'], records[2]['bbox_mAP']['all']) == (1.0, 0.5)


def test_forgetting_is_best_earlier_ap_minus_current_ap(records):
    assert set(records[0]['forgetting'].values()) == {None}
    # a: 0.6 - 0.1, b: 0.4 - 0.3, and 车 gained 0.1.
    expected = dict(base=0.3, intermediate=-0.1, new=None, all=0.5 / 3)
    assert records[2]['forgetting'] == pytest.approx(expected)


def test_evaluating_a_step_again_does_not_compare_it_with_itself(records):
    metrics = dict.fromkeys(['segm', 'segm_50', 'bbox'], build_metrics(records[1]['per_class']))
    assert (
        build_step_record(SCENARIO.get_prefix(1), metrics, records)['forgetting'] == records[1]['forgetting']
    )


def test_table_distinguishes_absent_and_unevaluated_groups(records):
    records[2] |= dict(variants={'averaged': records[1]})
    add_agreement(records[2], build_metrics({'a': 0.9, 'b': 0.7, '车': None}), 'ab车')
    # A resumed run may have records from before intervals were added.
    del records[0]['intervals'], records[0]['num_instances']
    rows = [' '.join(line.split()) for line in format_results_table(records).splitlines()]
    assert rows[1] == 'step classes base intermediate new all forgetting agreement'
    assert rows[3:] == [
        '0 3 40.0 - - 40.0 - -',
        '1 4 45.0 - 30.0 40.0 -5.0 -',
        '95% interval 22.5-45.0 15.0-30.0 20.0-40.0',
        'instances 14 7 21',
        '2 5 20.0 40.0 not evaluated 26.7 16.7 80.0',
        '95% interval 10.0-20.0 20.0-40.0 13.3-26.7 40.0-80.0',
        'instances 14 7 21 14',
        '2, averaged 5 45.0 not evaluated 30.0 40.0 -5.0 -',
        '95% interval 22.5-45.0 15.0-30.0 20.0-40.0',
        'instances 14 7 21',
    ]


def test_scalars_hold_only_numbers(records):
    tags = get_scalars(records[1] | dict(parameters=7, variants={'averaged': records[0]}))
    assert (tags['segm_mAP/new'], tags['per_class/车'], tags['cost/parameters']) == (0.3, 0.3, 7)
    assert tags['averaged/segm_mAP/all'] == 0.4
    assert not {'segm_mAP/intermediate', 'per_class/unseen', 'agreement/all'} & tags.keys()


def test_results_round_trip_with_byte_order_mark(records, tmp_path):
    path = tmp_path / 'results.json'
    write_results(path, dict(name='run', steps=records))
    assert read_results(path) == dict(format_version=1, name='run', steps=records)
    path.write_bytes(b'\xef\xbb\xbf' + path.read_bytes())
    assert read_results(path)['steps'] == records


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (None, 'Cannot read'),
        ('{"steps": [', 'not valid JSON'),
        ('[' * 100_000, 'not valid JSON'),
        ('[{"image_id": 1}]', 'not a results.json'),
        ('{"images": []}', 'not a results.json'),
        (json.dumps(dict(format_version=1, steps=[dict(step=0)])), 'not a list of records'),
        (json.dumps(dict(format_version=2, steps=[])), 'format version 2.*Upgrade'),
    ],
    ids=range(7),
)
def test_other_files_are_rejected(tmp_path, content, message):
    if content:
        (tmp_path / 'results.json').write_text(content)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path / 'results.json')


def test_results_tables_and_comparisons_load_no_torch():
    code = 'import sys, mmcis.comparison.compare; sys.exit("torch" in sys.modules)'
    subprocess.run([sys.executable, '-c', code], check=True)
