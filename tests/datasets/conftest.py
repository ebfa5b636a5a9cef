import json

import cv2
import numpy as np
import pytest

from mmcis.datasets.loading import read_annotations
from mmcis.datasets.shapes import write_shapes


@pytest.fixture(autouse=True, scope='package')
def isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv('MMCIS_CACHE_DIR', str(tmp_path_factory.mktemp('cache')))
        yield


@pytest.fixture
def coco():
    """A clean COCO file's content. The cat covers x 4..20, y 2..10; the dog x 24..34, y 10..28."""
    return {
        'images': [
            {'id': 1, 'file_name': 'a.png', 'width': 40, 'height': 30},
            {'id': 2, 'file_name': 'b.png', 'width': 40, 'height': 30},
        ],
        'categories': [{'id': 2, 'name': 'cat'}, {'id': 10, 'name': 'dog'}],
        'annotations': [
            {'id': 1, 'image_id': 1, 'category_id': 2, 'segmentation': [[4, 2, 20, 2, 20, 10, 4, 10]]},
            {'id': 2, 'image_id': 1, 'category_id': 10, 'segmentation': [[24, 10, 34, 10, 34, 28, 24, 28]]},
            {'id': 3, 'image_id': 2, 'category_id': 10, 'segmentation': [[24, 10, 34, 10, 34, 28, 24, 28]]},
        ],
    }


@pytest.fixture
def read_coco(tmp_path):
    """Read COCO content, or a file's bytes, from a directory that contains the images of `coco`."""
    for name, value in (('a.png', 90), ('b.png', 91)):
        cv2.imwrite(str(tmp_path / name), np.full((30, 40, 3), value, np.uint8))

    def read_coco(content, name='labels.json', **keys):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return read_annotations({'type': 'CocoDataset', 'data_root': tmp_path, 'ann_file': name, **keys})

    return read_coco


@pytest.fixture(scope='session')
def shapes_cfg(tmp_path_factory):
    root = write_shapes(tmp_path_factory.mktemp('shapes'), train=24, val=6, size=64)
    return {'data_root': root, 'ann_file': 'train.json', 'data_prefix': {'img': 'train/'}}


@pytest.fixture(scope='session')
def shapes(shapes_cfg):
    return read_annotations(shapes_cfg)
