import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps

from mmcis.datasets.checks import check_data
from mmcis.datasets.image_io import IMAGE_SUFFIXES, read_header, read_image
from mmcis.utils.errors import InputError

GRAY = np.full((30, 40), 20, np.uint8)
GRAY[2:10, 4:20] = 220  # Where the cat of the `coco` fixture lies.


def save_image(path, pixels=GRAY, orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).save(path, exif=exif, quality=100)


@pytest.mark.parametrize('suffix', ['png', 'tif'])
@pytest.mark.parametrize('mode', ['L', 'LA', 'P', 'RGBA', 'I;16'])
def test_every_mode_gives_same_three_channels(tmp_path, mode, suffix):
    path = tmp_path / f'фото.{suffix}'
    (Image.fromarray(GRAY * np.uint16(257)) if mode == 'I;16' else Image.fromarray(GRAY).convert(mode)).save(
        path
    )
    image = read_image(path)
    assert image.dtype == np.uint8
    assert np.array_equal(image, np.dstack([GRAY] * 3))
    assert read_header(path).upright == (30, 40)


def test_channels_are_bgr(tmp_path):
    Image.new('RGB', (2, 2), (1, 2, 3)).save(tmp_path / 'a.png')
    assert read_image(tmp_path / 'a.png')[0, 0].tolist() == [3, 2, 1]


@pytest.mark.parametrize('suffix', ['jpg', 'png', 'tif', 'webp', 'avif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_orientation_is_applied(tmp_path, orientation, suffix):
    path = tmp_path / f'a.{suffix}'
    save_image(path, orientation=orientation)
    reference = Image.fromarray(GRAY)
    reference.getexif()[ExifTags.Base.Orientation] = orientation
    expected = np.asarray(ImageOps.exif_transpose(reference))
    assert read_header(path).upright == expected.shape
    assert np.array_equal(read_image(path, expected.shape)[..., 0] > 128, expected > 128)


@pytest.mark.parametrize('stored', [GRAY, np.rot90(GRAY)], ids=['tool ignored EXIF', 'tool applied EXIF'])
def test_rotated_image_is_aligned_with_mask(coco, read_coco, tmp_path, stored):
    save_image(tmp_path / 'a.jpg', stored, orientation=6)
    coco['images'][0]['file_name'] = 'a.jpg'
    check_data(None, read_coco(coco))
    assert np.array_equal(read_image(tmp_path / 'a.jpg', (30, 40))[..., 0] > 128, GRAY > 128)


def test_size_preserving_orientation_is_ambiguous_if_tool_ignores_exif(coco, read_coco, tmp_path):
    save_image(tmp_path / 'b.png', orientation=3)
    check_data(None, read_coco(coco))
    save_image(tmp_path / 'a.png', orientation=6)
    with pytest.raises(InputError, match=r'(?s)is ambiguous.*b\.png'):
        check_data(None, read_coco(coco))


@pytest.mark.parametrize('suffix', ['.jfif', '.avif', '.gif', '.jp2', '.webp', '.bmp', '.ppm'])
def test_less_common_formats_are_decoded(tmp_path, suffix):
    assert suffix in IMAGE_SUFFIXES
    path = tmp_path / f'a{suffix}'
    Image.new('RGB', (40, 32), (200, 100, 20)).save(path)
    assert np.abs(read_image(path, (32, 40)) - np.array([20, 100, 200])).max() <= 4
    assert read_header(path).upright == (32, 40)
