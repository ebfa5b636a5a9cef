import cv2
import numpy as np
import pytest

from mmcis.datasets.bit_depth import get_bit_depth, infer_bit_depth, set_bit_depth
from mmcis.datasets.image_io import convert_to_uint8, read_header, read_image
from mmcis.datasets.step_dataset import StepDataset

EXPECTED = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)


@pytest.mark.parametrize('is_gray', [True, False])
@pytest.mark.parametrize(
    ('suffix', 'dtype', 'factor'),
    [
        *(('png', np.uint16, factor) for factor in (1, 4, 16, 64, 256, 257)),
        *(('tif', dtype, 16) for dtype in (np.uint16, np.int16, np.int32, np.float32)),
        ('tif', np.float32, 1),
        ('tif', np.float32, 1 / 255),
        ('tif', np.float64, 1 / 255),
        ('jp2', np.uint16, 16),
    ],
)
def test_any_bit_depth_is_scaled_to_8_bits(tmp_path, suffix, dtype, factor, is_gray):
    expected = np.dstack([EXPECTED[..., 0]] * 3) if is_gray else EXPECTED
    path = tmp_path / f'a.{suffix}'
    pixels = (expected[..., 0] if is_gray else expected) * float(factor)
    options = (
        [cv2.IMWRITE_JPEG2000_COMPRESSION_X1000, 1000]
        if suffix == 'jp2'
        else [cv2.IMWRITE_TIFF_COMPRESSION, 1]
    )
    assert cv2.imwrite(str(path), pixels.astype(dtype), [] if suffix == 'png' else options)
    assert np.array_equal(read_image(path), expected)
    assert read_header(path, verify=True).upright == (40, 50)


def test_values_beyond_recorded_bit_depth_do_not_saturate():
    assert convert_to_uint8(np.uint16([[256, 65535]]), 12).tolist() == [[1, 255]]
    assert convert_to_uint8(np.float32([[np.nan, -1, 0.2, np.inf]]), 12).tolist() == [[0, 0, 51, 255]]


def test_dark_image_is_scaled_by_bit_depth_of_dataset(coco, read_coco, tmp_path):
    pipeline = [{'type': 'LoadImageFromFile'}, {'type': 'PackDetInputs'}]
    assert set_bit_depth(pipeline, infer_bit_depth(read_coco(coco))) == pipeline
    for name, value in (('a.png', 160), ('b.png', 4000)):
        cv2.imwrite(str(tmp_path / name), np.full((30, 40), value, np.uint16))
    annotations = read_coco(coco)
    pipeline = set_bit_depth(pipeline, infer_bit_depth(annotations))
    assert get_bit_depth(pipeline) == 12
    dataset = StepDataset(annotations, classes=(), pipeline=pipeline)
    assert [dataset[index]['inputs'].unique().tolist() for index in (0, 1)] == [[10], [250]]
