from pathlib import PurePosixPath
from urllib.parse import unquote

import mmengine
import pytest

from mmcis.checkpoints.model_zoo import MMDET_MIM_DIR, find_zoo_config


def iter_zoo_entries():
    for metafile in sorted(MMDET_MIM_DIR.glob('configs/*/metafile.yml')):
        content = mmengine.load(metafile)
        yield from content if isinstance(content, list) else content['Models']


def test_every_zoo_checkpoint_has_its_config():
    expected_names = {}
    for entry in iter_zoo_entries():
        if isinstance(entry.get('Weights'), str):
            config_name = PurePosixPath(unquote(entry['Config'])).name
            expected_names.setdefault(PurePosixPath(entry['Weights']).name, set()).add(config_name)
    assert len(expected_names) > 500
    config_names = {name: getattr(find_zoo_config(name), 'name', None) for name in expected_names}
    assert {name: value for name, value in config_names.items() if value not in expected_names[name]} == {}


@pytest.mark.parametrize(
    ('file_name', 'directory'),
    [
        ('mask_rcnn_r50_fpn_gn_ws-all_2x_coco_20200226-16acb762.pth', 'gn+ws'),
        ('mask_rcnn_r50_fpn_albu_1x_coco_20200208-ab203bcd.pth', 'albu_example'),
        ('retinanet_r50_fpn_1x_obj365v1_20221219_181859-ba3e3dd5.pth', 'objects365'),
        ('mask_rcnn_s50_fpn_syncbn-backbone+head_mstrain_1x_coco_20200926_125503-8a2c3d47.pth', 'resnest'),
        ('mask_rcnn_s50_fpn_syncbn-backbone%2Bhead_mstrain_1x_coco_20200926_125503-8a2c3d47.pth', 'resnest'),
    ],
)
def test_irregular_metafile_entries_are_resolved(file_name, directory):
    assert find_zoo_config(file_name).parent == MMDET_MIM_DIR / 'configs' / directory


@pytest.mark.parametrize('file_name', ['latest.pth', '16acb762.pth', 'mask_rcnn', ''])
def test_other_names_have_no_config(file_name):
    assert find_zoo_config(file_name) is None
