import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from pycocotools.coco import COCO

from mmcis.datasets.conversion import convert_to_coco
from mmcis.datasets.image_io import read_image
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.shapes import write_shapes
from mmcis.structures.rle import encode_mask
from mmcis.utils.errors import InputError

SCRIPT = Path(__file__).parents[2] / 'tools/convert.py'


def test_selects_classes_and_images(tmp_path):
    data = write_shapes(tmp_path / 'shapes', train=12, val=1)
    source = read_annotations({'data_root': data, 'ann_file': 'train.json', 'data_prefix': {'img': 'train'}})
    expected = [image.file_name for image in source.images if 'star' in image.get_class_names()]
    convert_to_coco(data / 'train.json', data / 'train', tmp_path / 'a.json', classes=['star'], max_images=2)
    written = COCO(tmp_path / 'a.json').dataset
    assert [image['file_name'] for image in written['images']] == expected[:2] != expected
    (category,) = written['categories']
    assert category['name'] == 'star' and {entry['category_id'] for entry in written['annotations']} == {
        category['id']
    }
    with pytest.raises(InputError, match="names 'moon'"):
        convert_to_coco(data / 'train.json', data / 'train', tmp_path / 'b.json', classes=['moon'])


def test_command_writes_file_that_reads_back_equal(coco, read_coco, tmp_path):
    cat = coco['annotations'][0]
    coco['annotations'] += [{**cat, 'segmentation': [], 'bbox': [1, 1, 3, 3]}] * 3 + [{**cat, 'image_id': 9}]
    coco['images'][1].update(neg_category_ids=[], not_exhaustive_category_ids=[10])
    original = read_coco(coco)
    command = [sys.executable, SCRIPT, 'labels.json', '--out', 'clean.json']
    summary = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert ['cat', '1', '1', '3'] in map(str.split, summary.splitlines())
    assert 'Skipped: 1 x annotations of an image' in summary
    assert read_annotations({'data_root': tmp_path, 'ann_file': 'clean.json'}).images == original.images
    entries = COCO(tmp_path / 'clean.json').dataset['annotations']
    assert [entry['iscrowd'] for entry in entries] == [0, 0, 1, 1, 1, 0]


@pytest.mark.parametrize('orientation', range(5, 9))
def test_masks_on_stored_pixels_are_written_upright(coco, read_coco, tmp_path, orientation):
    pixels, exif = np.zeros((30, 40), np.uint8), Image.Exif()
    pixels[2:10, 4:20], exif[ExifTags.Base.Orientation] = 1, orientation
    Image.fromarray(pixels).save(tmp_path / 'a.png', exif=exif)
    coco['annotations'][1]['segmentation'] = encode_mask(pixels > 0)
    read_coco(coco)
    convert_to_coco(tmp_path / 'labels.json', tmp_path, tmp_path / 'clean.json')
    converted = COCO(tmp_path / 'clean.json')
    for entry in converted.imgToAnns[1]:
        assert np.array_equal(converted.annToMask(entry), read_image(tmp_path / 'a.png')[..., 0])


def test_only_own_output_is_replaced(coco, read_coco, tmp_path):
    read_coco(coco)
    ann_file, output_path = tmp_path / 'labels.json', tmp_path / 'clean.json'
    convert_to_coco(ann_file, None, output_path)
    convert_to_coco(ann_file, None, output_path)
    output_path.write_text('edited')
    for path in (ann_file, output_path, tmp_path / 'a.png', tmp_path):
        with pytest.raises(InputError, match='--out'):
            convert_to_coco(ann_file, None, path)
    assert (json.loads(ann_file.read_text()), output_path.read_text()) == (coco, 'edited')
