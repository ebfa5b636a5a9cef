import cv2
import numpy as np
import pytest

from mmcis.datasets.checks import check_data
from mmcis.utils.errors import InputError


def test_all_problems_are_reported_in_one_error(coco, read_coco, tmp_path):
    val = read_coco(coco, 'val.json')
    (tmp_path / 'text.jpg').write_text('not an image')
    noise = np.random.default_rng(0).integers(256, size=(30, 40, 3), dtype=np.uint8)
    for suffix in ('.jpg', '.png'):
        (tmp_path / f'truncated{suffix}').write_bytes(cv2.imencode(suffix, noise)[1][:-500].tobytes())
    names = [*(f'missing{n}.png' for n in range(7)), 'text.jpg', 'truncated.jpg', 'truncated.png']
    coco['images'] += [{'id': name, 'file_name': name, 'width': 40, 'height': 30} for name in names]
    coco['images'][1].update(width=80, height=60)
    coco['categories'][0]['name'] = 'Cat '
    with pytest.raises(InputError) as caught:
        check_data(read_coco(coco, 'train.json'), val, known=['D_og'])
    for expected in (
        'train.json: 7 of 12 images are missing',
        'missing4.png\n  and 2 more',
        '3 of 12 images cannot be read',
        'b.png is 40 x 30, not 80 x 60',
        f"'Cat ' in {tmp_path}/train.json and 'cat' in {tmp_path}/val.json differ only in case or spacing",
        "'D_og' in the checkpoint and 'dog' in",
    ):
        assert expected in str(caught.value)


def test_single_letters_may_differ_in_case(coco, read_coco):
    coco['categories'] = [{'id': 2, 'name': 'a'}, {'id': 10, 'name': 'A'}]
    train = read_coco(coco)
    check_data(train, None, known=['A', 'a', 'b'])
    assert train.classes == ('a', 'A')


def test_wrong_image_directory_error_names_config_keys(coco, read_coco):
    with pytest.raises(InputError, match=r'2 of 2 images are missing.*`data_prefix`'):
        check_data(None, read_coco(coco, data_prefix={'img': 'elsewhere'}))
