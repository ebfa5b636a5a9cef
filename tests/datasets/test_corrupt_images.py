import io
import pickle

import numpy as np
import pytest
from PIL import Image
from torch.utils.data import DataLoader

from mmcis.datasets.checks import check_data
from mmcis.datasets.image_io import ImageReadError, read_header, read_image
from mmcis.datasets.step_dataset import StepDataset
from mmcis.utils.errors import InputError

NOISE = np.random.default_rng(0).integers(256, size=(150, 200, 3), dtype=np.uint8)
JPEG_OPTIONS = [{}, {'optimize': True}, {'progressive': True}, {'restart_marker_rows': 1}]


def encode_image(pixels, image_format='JPEG', **options):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, image_format, **options)
    return buffer.getvalue()


def zero_range(data, start_ratio, num_kept_at_end):
    start = int(len(data) * start_ratio)
    return data[:start].ljust(len(data) - num_kept_at_end, b'\0') + data[len(data) - num_kept_at_end :]


@pytest.mark.parametrize('options', JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize(('start_ratio', 'num_kept_at_end'), [(0.1, 0), (0.1, 2), (0.9, 2), (0.3, 2000)])
def test_partly_zeroed_jpeg_is_rejected(tmp_path, options, start_ratio, num_kept_at_end):
    path = tmp_path / 'a.jpg'
    path.write_bytes(zero_range(encode_image(NOISE, **options), start_ratio, num_kept_at_end))
    with pytest.raises(ImageReadError, match=r'a\.jpg cannot be read'):
        read_image(path)
    with pytest.raises(ImageReadError, match=r'a\.jpg cannot be read'):
        read_header(path, verify=True)


@pytest.mark.parametrize('options', JPEG_OPTIONS, ids=str)
@pytest.mark.parametrize(
    'ending',
    [b'\xff\xd9', b'\xff\xd9appended video', bytes(500) + b'\xff\xd9', b'1234567890abcdef\xff\xd9'],
    ids=len,
)
def test_jpeg_with_unused_bytes_is_read(tmp_path, options, ending):
    path, data = tmp_path / 'a.jpg', encode_image(NOISE, **options)
    path.write_bytes(data)
    expected = read_image(path)
    path.write_bytes(data[:-2] + ending)
    assert np.array_equal(read_image(path), expected)


@pytest.mark.parametrize('seed', range(10))
def test_small_jpeg_with_zeroed_range_is_rejected(tmp_path, seed):
    pixels = np.random.default_rng(seed).integers(100, 140, size=(48, 64), dtype=np.uint8)
    (tmp_path / 'a.jpg').write_bytes(zero_range(encode_image(pixels), 0.5, 200))
    with pytest.raises(ImageReadError):
        read_image(tmp_path / 'a.jpg')


def test_uniform_jpeg_that_is_mostly_zeros_is_read(tmp_path):
    data = encode_image(np.full((1000, 1000), 128, np.uint8), optimize=True)
    assert data.count(0) > 0.9 * len(data)
    (tmp_path / 'a.jpg').write_bytes(data)
    assert (read_image(tmp_path / 'a.jpg') == 128).all()


@pytest.mark.filterwarnings('ignore:This process .* is multi-threaded')
@pytest.mark.parametrize('image_format', ['JPEG', 'PNG'])
def test_corrupt_image_is_named_before_training_and_by_workers(coco, read_coco, tmp_path, image_format):
    path = tmp_path / 'b.png'
    path.write_bytes(zero_range(encode_image(NOISE, image_format), 0.2, 12))
    coco['images'][1].update(width=200, height=150)
    annotations = read_coco(coco)
    with pytest.raises(InputError, match=r'(?s)1 of 2 images cannot be read.*b\.png'):
        check_data(annotations, None)
    dataset = StepDataset(annotations, classes=(), pipeline=[{'type': 'LoadImageFromFile'}])
    with pytest.raises(ImageReadError) as caught:
        list(DataLoader(dataset, batch_size=None, num_workers=1, multiprocessing_context='fork'))
    assert pickle.loads(pickle.dumps(caught.value)).path == str(path)


@pytest.mark.parametrize(
    'image_format', ['AVIF', 'BMP', 'GIF', 'JPEG', 'JPEG2000', 'PNG', 'PPM', 'TIFF', 'WEBP']
)
@pytest.mark.parametrize('ratio', [0, 0.5])
def test_truncated_image_is_rejected(tmp_path, image_format, ratio):
    data = encode_image(NOISE, image_format)
    (tmp_path / 'image').write_bytes(data[: int(len(data) * ratio)])
    with pytest.raises(ImageReadError):
        read_image(tmp_path / 'image')
