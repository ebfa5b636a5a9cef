import numpy as np
import pytest
from exports import CAT_ROW, HEIGHT, WIDTH, list_areas, read_export, write_file, write_image
from PIL import ExifTags, Image

from mmcis.datasets.readers.yolo import NO_IMAGE, REPEATED_ROW
from mmcis.utils.errors import InputError


@pytest.fixture
def read_yolo(tmp_path):
    def read_yolo(rows=CAT_ROW, config='train: train/images\nnames: [cat]'):
        write_image(tmp_path / 'set/train/images/a.b.png')
        write_file(tmp_path / 'set/train/labels/a.b.txt', rows)
        return read_export(write_file(tmp_path / 'set/data.yaml', config))

    return read_yolo


@pytest.mark.parametrize(
    'paths',
    [
        'train: train',
        'train: ./train/images/',
        'train: [train/images, train]',
        'train: ../train/images',
        'train: /content/drive/My Drive/set-1/train/images',
        r'train: C:\Users\me\set\train\images',
        'path: /home/me/datasets/set\ntrain: train/images\nval:\ntest: null',
        'path: ../datasets/set\ntrain: train/images',
        '',
    ],
)
def test_split_path_is_resolved(paths, read_yolo, tmp_path):
    write_image(tmp_path / 'train/images/other_dataset.png')
    assert list_areas(read_yolo(config=f'{paths}\nnames: [cat]')) == {'a.b.png': [('cat', 128)]}


@pytest.mark.parametrize(
    ('names', 'expected'),
    [('[no, x]', 'no'), ('\n- 010', '010'), ('{1: x, 0: 猫}', '猫'), ("\n  '0': a, b", 'a, b')],
)
def test_names_stay_strings(names, expected, read_yolo):
    assert read_yolo(config=f'train: train\nnames: {names}').classes == (expected,)


def test_row_variants(read_yolo):
    exponents = ' '.join(f'{float(value):e}' for value in CAT_ROW.split())
    rows = [
        '',
        '# comment',
        CAT_ROW.replace(' ', '\t '),
        exponents,
        '0 0.5 0.5 0.1 0.2',
        '0',
        '0 .2 .2 .1 .2 0.93',
    ]
    annotations = read_yolo('\r'.join(rows))
    assert list_areas(annotations) == {'a.b.png': [('cat', 128), ('cat', -24), ('cat', -24)]}
    assert annotations.skipped[REPEATED_ROW] == 1


def test_missing_and_empty_label_files_are_negatives(read_yolo, tmp_path):
    for stem in ('empty', 'missing'):
        write_image(tmp_path / f'set/train/images/{stem}.png')
    for stem in ('empty', 'orphan', 'classes', '._a.b'):
        write_file(tmp_path / f'set/train/labels/{stem}.txt', '\n')
    annotations = read_yolo()
    assert [image.is_negative for image in annotations.images] == [False, True, True]
    assert annotations.skipped == {NO_IMAGE: 1}


def test_labels_beside_images(tmp_path):
    write_file(tmp_path / 'classes.txt', 'cat')
    write_image(tmp_path / 'day 1/caf\u00e9.PNG')
    write_file(tmp_path / 'day 1/cafe\u0301.txt', CAT_ROW)
    assert list_areas(read_export(tmp_path)) == {'day 1/café.PNG': [('cat', 128)]}


def test_coordinates_refer_to_upright_image(read_yolo, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    write_file(tmp_path / 'set/train/labels/r.txt', CAT_ROW)
    read_yolo()
    Image.fromarray(np.zeros((WIDTH, HEIGHT), np.uint8)).save(tmp_path / 'set/train/images/r.jpg', exif=exif)
    assert [image.instances[0].bbox for image in read_yolo().images] == [(4, 2, 20, 10)] * 2


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'rows': f'{CAT_ROW}\n1{CAT_ROW[1:]}'}, r'a\.b\.txt: line 2: the class id 1 has no name'),
        ({'rows': '0 4 2 20 2 20 10'}, 'must be normalized'),
        ({'rows': CAT_ROW.replace('.', ',')}, "line 1 must be numbers.*'0,1'"),
        ({'rows': f'{CAT_ROW} 0.9'}, 'odd number of coordinates'),
        ({'rows': '0 0.5 0.5 0.1 0.2'}, 'Boxes are not enough'),
        ({'config': 'train: train\nnc: 2\nnames: [cat dog]'}, '`nc` 2, but 1 `names`'),
        ({'config': 'train: train\nnames: [cat]\nkpt_shape: [2, 2]'}, 'keypoints'),
        ({'config': 'train: nowhere\nval: train\nnames: [cat]'}, '`train` path, nowhere, does not exist'),
        ({'config': 'train: train\nnc: 1'}, 'no `names`'),
        ({'config': 'names: [[cat]]'}, 'must be a list of class names'),
        ({'config': 'names: [cat'}, 'not valid YAML'),
    ],
)
def test_invalid_dataset_is_rejected_with_cause(arguments, message, read_yolo):
    with pytest.raises(InputError, match=message):
        read_yolo(**arguments)


def test_label_file_of_two_images_is_rejected(read_yolo, tmp_path):
    write_image(tmp_path / 'set/train/images/a.b.jpg')
    with pytest.raises(InputError, match=r'could label any of a\.b\.jpg, a\.b\.png'):
        read_yolo()


def test_file_system_root_is_not_a_split_directory(read_yolo):
    with pytest.raises(InputError, match='`train` path, /, does not exist'):
        read_yolo(config='train: /\nnames: [cat]')
