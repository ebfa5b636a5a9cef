from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmcis.datasets.checks import check_data
from mmcis.datasets.duplicates import find_identical_files
from mmcis.datasets.holdout import split_holdout
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError


def write_dataset(directory, colors):
    """Write one image for each file name in `colors`. Equal colors give identical files."""
    directory.mkdir(exist_ok=True)
    images = []
    for name, color in colors.items():
        Image.new('RGB', (2, 2), color).save(directory / name, 'BMP')
        images.append(ImageRecord(name, str(directory / name), 2, 2, [Instance('a', [], (2, 2))]))
    return Annotations(images, ('a',), source=f'{directory.name}.json')


def test_files_that_differ_in_one_byte_are_distinct(tmp_path):
    content = np.random.default_rng(0).bytes(20_000)
    paths = [str(tmp_path / name) for name in 'abcd']
    for path, last_byte in zip(paths, (b'0', b'1', b'0'), strict=False):
        Path(path).write_bytes(content + last_byte)
    assert list(find_identical_files(paths).values()) == [paths[0], paths[1], paths[0], paths[3]]


@pytest.mark.parametrize('seed', range(5))
def test_holdout_keeps_copies_together(tmp_path, seed):
    colors = {}
    for group in range(10):
        colors |= {f'{group}_jpg.rf.{copy:032x}.jpg': group * 3 + copy for copy in range(3)}
        colors[f'{group} - Copy.jpg'] = group * 3 + 2
    annotations = write_dataset(tmp_path, colors)

    def list_groups(split):
        return {image.file_name[0] for image in split.images}

    train, val = split_holdout(annotations, 0.3, seed)
    assert len(val.images) == 12
    assert not list_groups(train) & list_groups(val)
    train, val = split_holdout(annotations, 0.3, seed, groups=False)
    assert list_groups(train) & list_groups(val)


def test_overlap_by_path_or_content_is_rejected(tmp_path):
    train = write_dataset(tmp_path / 'train', {'1.bmp': 1, '2.bmp': 2})
    check_data(train, write_dataset(tmp_path / 'val', {'1.bmp': 3, '2.bmp': 4}))
    copied = write_dataset(tmp_path / 'copied', {'8.bmp': 8, '9.bmp': 2})
    with pytest.raises(
        InputError, match=r'(?s)1 of 2 images of the validation set.*9\.bmp is identical to .*2\.bmp'
    ):
        check_data(train, copied)
    with pytest.raises(InputError, match=r'2 of 2 images .* also training images.*--val-images'):
        check_data(train, train)
    check_data(train, copied, allow_overlap=True)


def test_large_validation_set_may_have_rare_copies_but_no_training_path(tmp_path):
    train = write_dataset(tmp_path / 'train', {'first.bmp': 0, 'second.bmp': 500})
    val = write_dataset(tmp_path / 'val', {f'{color}.bmp': color for color in range(500)})
    check_data(train, val)
    with pytest.raises(InputError, match='1 of 500 images'):
        check_data(train, replace(val, images=[train.images[0], *val.images[1:]]))
    with pytest.raises(InputError, match='2 of 500 images'):
        check_data(write_dataset(tmp_path / 'train', {'first.bmp': 0, 'second.bmp': 1}), val)
