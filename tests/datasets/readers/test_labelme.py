import base64
import io
import math

import numpy as np
import pytest
from exports import (
    BUG,
    CAT,
    HEIGHT,
    WIDTH,
    build_coco,
    build_labelme,
    build_shape,
    decode_mask,
    list_areas,
    read_export,
    write_file,
    write_image,
    write_zip,
)
from PIL import Image

from mmcis.datasets.checks import check_data
from mmcis.datasets.conversion import convert_to_coco
from mmcis.datasets.readers.collector import NO_AREA
from mmcis.datasets.readers.labelme import OTHER_JSON, UNLABELED_IMAGE
from mmcis.utils.errors import InputError


@pytest.fixture
def read_shapes(tmp_path):
    def read_shapes(*shapes):
        write_image(tmp_path / 'a.png')
        write_file(tmp_path / 'a.json', build_labelme('a.png', list(shapes)))
        return read_export(tmp_path)

    return read_shapes


def encode_png(pixels):
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, 'PNG')
    return base64.b64encode(buffer.getvalue()).decode()


def test_shape_types(read_shapes):
    annotations = read_shapes(
        build_shape('cat', [20, 15, 26, 23], 'circle'),
        build_shape('cat', [20, 10, 4, 2], 'rectangle'),
        build_shape(*CAT, 'rectangle'),
        build_shape(*CAT, 'rotation', direction=0.0),
        build_shape(*CAT, None),
        build_shape(*CAT, 'linestrip'),
    )
    circle, *others = annotations.images[0].instances
    assert (circle.bbox, circle.area) == ((10, 5, 30, 25), pytest.approx(100 * math.pi, rel=0.02))
    assert [(item.bbox, item.area, item.crowd) for item in others] == [((4, 2, 20, 10), 128, False)] * 4
    assert annotations.skipped == {NO_AREA: 1}


@pytest.mark.parametrize(('left', 'top'), [(5, 7), (-2, -1), (36, 27)])
@pytest.mark.parametrize('value', [np.True_, np.uint8(1), np.uint8(255)])
def test_embedded_mask_is_placed_and_clipped(left, top, value, read_shapes):
    bitmap, padded = np.random.default_rng(0).random((6, 8)) > 0.4, np.zeros((HEIGHT + 20, WIDTH + 20), bool)
    padded[top + 10 : top + 16, left + 10 : left + 18] = bitmap
    shape = build_shape('cat', [left, top, left + 7, top + 5], 'mask', mask=encode_png(bitmap * value))
    assert np.array_equal(decode_mask(read_shapes(shape).images[0].instances[0]), padded[10:-10, 10:-10])


def test_groups_join_shapes_of_one_label(read_shapes):
    annotations = read_shapes(
        build_shape(*CAT, group_id=0),
        build_shape('cat', [30, 0, 31, 1], 'mask', mask=encode_png(np.ones((2, 2), bool)), group_id=0),
        build_shape(*BUG, group_id=0),
        build_shape(BUG[0], [22, 8, 36, 29], 'rectangle', group_id=0),
        build_shape(*CAT, group_id=1),
        build_shape('cat', BUG[1], 'rectangle', group_id=1),
    )
    assert list_areas(annotations) == {'a.png': [('cat', 132), ('grüne Wanze', 180), ('cat', 308)]}


@pytest.mark.parametrize(
    'reference', ['..\\images\\a.png', 'a.png', 'D:\\work\\a.png', 'b.png', 'a.jpg', None]
)
def test_image_is_found(reference, tmp_path):
    directory = 'images' if reference == '..\\images\\a.png' else 'labels'
    expected = write_image(tmp_path / directory / 'a.png')
    write_image(tmp_path / directory / 'b.png')
    write_file(tmp_path / 'labels/a.json', build_labelme(reference, [build_shape(*CAT)]))
    for path in (tmp_path, tmp_path / 'labels', tmp_path / 'labels/a.json'):
        assert [image.path for image in read_export(path).images] == [str(expected)]


def test_base_name_is_found_in_sibling_directory(tmp_path):
    write_image(tmp_path / 'set/photos/a.png')
    write_file(tmp_path / 'set/labels/a.json', build_labelme('a.png', [build_shape(*CAT)]))
    assert list_areas(read_export(write_zip(tmp_path / 'set', 'set/'))) == {'photos/a.png': [('cat', 128)]}
    write_image(tmp_path / 'set/other/a.png')
    with pytest.raises(InputError, match='Pass the image directory'):
        read_export(tmp_path / 'set')


def test_embedded_image_converts_and_reads_back(tmp_path):
    pixels = encode_png(np.zeros((HEIGHT, WIDTH), np.uint8))
    write_file(
        tmp_path / 'set/a.json', {'imageData': pixels, 'shapes': [build_shape(*CAT)], 'imagePath': 'a.png'}
    )
    converted = convert_to_coco(tmp_path / 'set', None, tmp_path / 'out.json')
    annotations = read_export(tmp_path / 'out.json', converted.image_directory)
    check_data(annotations, None)
    assert list_areas(annotations) == {'a.png': [('cat', 128)]}
    assert [path.name for path in (tmp_path / 'set').iterdir()] == ['a.json']


def test_other_files_are_counted(read_shapes, tmp_path):
    write_image(tmp_path / 'unlabeled.png')
    write_file(tmp_path / 'labels.json', build_coco({'a': [BUG]}))
    annotations = read_shapes(build_shape(*CAT))
    assert list_areas(annotations) == {'a.png': [('cat', 128)]}
    assert annotations.skipped == {OTHER_JSON: 1, UNLABELED_IMAGE: 1}


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        ('', 'not valid JSON'),
        (build_labelme('b.png', [build_shape(*CAT, 'spline')]), "`shape_type` 'spline' is not one of"),
        ('{"shapes": [{"label": "ca', 'not valid JSON'),
        (build_labelme('b.png', [{'label': 'cat', 'points': [1, 2]}]), r'shapes\[0\] has `points`'),
        (build_labelme('b.png', [build_shape(*CAT, 'mask', mask='AAAA')]), '`mask` is not a readable image'),
        (build_labelme('b.png', [], imageWidth=10**6), 'exceeds the limit'),
    ],
)
def test_invalid_file_is_named(content, message, read_shapes, tmp_path):
    write_image(tmp_path / 'b.png')
    write_file(tmp_path / 'b.json', content)
    with pytest.raises(InputError, match=rf'b\.json: .*{message}'):
        read_shapes(build_shape(*CAT))
