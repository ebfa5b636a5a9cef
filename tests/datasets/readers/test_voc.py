import shutil

import numpy as np
import pytest
from PIL import Image
from scipy.io import savemat

from mmcis.datasets.checks import check_data
from mmcis.datasets.loading import read_annotations
from mmcis.datasets.readers.voc import CLASSES
from mmcis.utils.errors import InputError

OBJECTS = np.zeros((6, 8), np.uint8)
OBJECTS[1:3, 2:7], OBJECTS[4:6, 0:2] = 1, 2


def read_split(root, split):
    return read_annotations({'type': 'VOCDataset', 'data_root': root, 'ann_file': f'{split}.txt'})


def save_unique_image(path):
    Image.new('L', (8, 6), ord(path.stem)).save(path)


def write_layout(root, lists, files):
    for directory in (lists, *files):
        (root / directory).mkdir(parents=True, exist_ok=True)
    for directory, (suffix, save) in files.items():
        for name in 'abc':
            save(root / directory / f'{name}.{suffix}')
    return root


@pytest.fixture
def sbd(tmp_path):
    content = {'GTinst': {'Segmentation': OBJECTS, 'Categories': np.array([[20], [1]], np.uint8)}}
    files = {'img': ('jpg', save_unique_image), 'inst': ('mat', lambda p: savemat(p, content))}
    root = write_layout(tmp_path / 'sbd', '', files)
    (root / 'train.txt').write_bytes(b'\xef\xbb\xbfa\r\nb\r\n\r\n')
    (root / 'val.txt').write_text('c\n')
    return root


@pytest.fixture
def voc2012(tmp_path):
    files = {
        'JPEGImages': ('jpg', save_unique_image),
        'SegmentationObject': ('png', Image.fromarray(np.uint8([255, 1, 2])[OBJECTS]).save),
        'SegmentationClass': ('png', Image.fromarray(np.uint8([255, 20, 1])[OBJECTS]).save),
    }
    root = write_layout(tmp_path / 'voc', 'ImageSets/Segmentation', files)
    (root / 'ImageSets/Segmentation/train.txt').write_text('a\nc\n')
    (root / 'ImageSets/Segmentation/val.txt').write_text('b\n')
    return root


def test_both_layouts_give_same_instances(sbd, voc2012):
    for root in (sbd, voc2012):
        train = read_split(root, 'train')
        check_data(train, read_split(root, 'val'))
        assert train.classes == ('aeroplane', 'tvmonitor')
        assert [[(i.name, i.bbox, i.area) for i in image.instances] for image in train.images] == [
            [('tvmonitor', (2, 1, 7, 3), 10), ('aeroplane', (0, 4, 2, 6), 4)]
        ] * 2


def test_sbd_and_voc_overlap_is_rejected(sbd, voc2012):
    with pytest.raises(
        InputError, match=r'(?s)val.txt: 1 of 1 images .* also training images in .*train.txt.*b\.jpg'
    ):
        check_data(read_split(sbd, 'train'), read_split(voc2012, 'val'))
    check_data(read_split(sbd, 'val'), read_split(voc2012, 'val'))
    check_data(read_split(sbd, 'train'), read_split(sbd, 'train'), allow_overlap=True)


def test_missing_and_corrupt_mask_files(sbd):
    for corrupt in ((sbd / 'inst/b.mat').read_bytes()[:200], b'', b'not a matrix' * 20):
        (sbd / 'inst/b.mat').write_bytes(corrupt)
        with pytest.raises(InputError, match=r'b\.mat is not an SBD instance file'):
            read_split(sbd, 'train')
    (sbd / 'inst/b.mat').unlink()
    with pytest.raises(InputError, match=r'1 mask files .* are missing, such as .*b\.mat'):
        read_split(sbd, 'train')
    shutil.rmtree(sbd / 'inst')
    with pytest.raises(InputError, match='contains neither'):
        read_split(sbd, 'train')


def test_known_values_of_voc_2012(real_data):
    train, val = (read_split(real_data / 'voc_sample/VOCdevkit/VOC2012', split) for split in ('train', 'val'))
    check_data(train, val)
    assert train.classes == CLASSES
    assert set(CLASSES) - set(val.classes) == {'diningtable', 'motorbike', 'pottedplant'}
    counts = [(len(a.images), sum(len(image.instances) for image in a.images)) for a in (train, val)]
    assert counts == [(26, 66), (20, 48)]
    (image,) = (image for image in train.images + val.images if image.id == '2007_000032')
    expected = [('aeroplane', 4083), ('aeroplane', 651), ('person', 417), ('person', 449)]
    assert [(instance.name, instance.area) for instance in image.instances] == expected


def test_known_values_of_sbd(real_data):
    train, val = (
        read_split(real_data / 'voc_sample/benchmark_RELEASE/dataset', split) for split in ('train', 'val')
    )
    check_data(train, val)
    assert train.images[0].id == '2008_000051'
    assert [i.name for i in train.images[0].instances] == ['bottle', 'bottle', 'chair', 'person', 'person']
    assert len(val.images[0].instances) == 5
