"""Files of every format version open, and predict what they did when they were written."""

import json
import shutil

import pytest
import tiny
import torch
from mmdet.apis import inference_detector, init_detector
from mmengine.registry import DefaultScope
from pycocotools import mask as coco_mask

from mmcis.apis import Inferencer
from mmcis.checkpoints import StepCheckpoint
from mmcis.checkpoints.migration import migrate_config
from mmcis.checkpoints.step import FORMAT_VERSION
from mmcis.config import load_config
from mmcis.evaluation.results import read_results
from mmcis.evaluation.tables import format_results_table
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.errors import InputError

FIXTURES = tiny.ROOT / 'tests/fixtures'
FORMAT_1 = FIXTURES / 'format_1'
#: Later formats hold the same models as format 1.
CHECKPOINTS = sorted(FIXTURES.glob('format_*/*.pth'))


def load_expected(name):
    has_adapters = name in ('retain', 'independent')
    image, file = (
        ('added_classes.png', 'expected_added_classes.json')
        if has_adapters
        else ('picture.png', 'expected.json')
    )
    return FORMAT_1 / image, json.loads((FORMAT_1 / file).read_text())[name]


def test_current_format_has_fixtures():
    versions = {torch.load(path, weights_only=True)['meta']['format_version'] for path in CHECKPOINTS}
    assert versions == set(range(1, FORMAT_VERSION + 1))


@pytest.mark.parametrize('path', CHECKPOINTS, ids=lambda path: f'{path.parent.name}-{path.stem}')
def test_stored_checkpoint_predicts_the_stored_instances(path, tmp_path):
    image, expected = load_expected(path.stem)
    count = len(expected['names'])
    StepCheckpoint.load(path).save(tmp_path / 'saved_again.pth')
    for checkpoint in (path, tmp_path / 'saved_again.pth'):
        [actual] = Inferencer(checkpoint)(image, pred_score_thr=expected['scores'][-1] - 0.005)['predictions']
        assert actual['names'][:count] == expected['names']
        assert actual['scores'][:count] == pytest.approx(expected['scores'], abs=1e-3)
        assert actual['bboxes'][:count] == [pytest.approx(bbox, abs=0.1) for bbox in expected['bboxes']]
        assert coco_mask.iou(actual['masks'][:count], expected['masks'], [0] * count).diagonal().min() > 0.98


@pytest.mark.parametrize('path', CHECKPOINTS, ids=lambda path: f'{path.parent.name}-{path.stem}')
def test_stored_config_loads_its_checkpoint_in_mmdet(path):
    image, expected = load_expected(path.stem)
    with DefaultScope.overwrite_default_scope('mmdet'):
        model = init_detector(str(path.with_suffix('.py')), str(path), device='cpu')
        actual = inference_detector(model, str(image)).pred_instances[: len(expected['names'])]
    assert [model.dataset_meta['classes'][label] for label in actual.labels] == expected['names']
    assert actual.scores.tolist() == pytest.approx(expected['scores'], abs=1e-3)


def test_format_1_positions_become_a_label_map():
    assert StepCheckpoint.load(FORMAT_1 / 'retain.pth').model_cfg['label_map'] == [
        ['circle', 'square'],
        [None, None, 'triangle', 'diamond'],
        ['cross'],
        ['star'],
    ]


def test_format_1_results_open():
    records = read_results(FORMAT_1 / 'results.json')['steps']
    assert [record['classes'] for record in records] == [['circle', 'square'], ['triangle', 'diamond']]
    assert f'{100 * records[1]["segm_mAP"]["all"]:.1f}' in format_results_table(records)


@pytest.mark.parametrize(
    'name', ['independent_carparts_12-6', 'multi_teacher_carparts_12-6', 'ykd_carparts_12-6']
)
def test_format_1_method_migrates_to_the_shipped_method(name):
    stored = json.loads((tiny.ROOT / f'benchmarks/results/{name}/seed_0/run.json').read_text())
    migrated = migrate_config({'method': stored['method']})
    (path,) = tiny.CONFIGS.glob(f'*/{name}.py')
    assert migrated == migrate_config(migrated) == {'method': to_builtin(load_config(path).method)}


def test_newer_format_is_rejected(tmp_path):
    content = torch.load(shutil.copy(CHECKPOINTS[0], tmp_path), weights_only=True)
    content['meta']['format_version'] = FORMAT_VERSION + 1
    torch.save(content, tmp_path / 'newer.pth')
    with pytest.raises(InputError, match='Upgrade mmcis'):
        StepCheckpoint.load(tmp_path / 'newer.pth')
