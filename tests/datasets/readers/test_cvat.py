import math

import numpy as np
import pytest
from exports import HEIGHT, WIDTH, decode_mask, format_cvat, list_areas, read_export, write_file, write_image

from mmcis.datasets.checks import check_data
from mmcis.datasets.readers.collector import NO_AREA
from mmcis.utils.errors import InputError

POINTS = 'points="4,2;20,2;20,10;4,10"'


@pytest.fixture
def read_shapes(tmp_path):
    def read_shapes(shapes, name='a.png'):
        write_image(tmp_path / 'images/a.png')
        body = f'<image id="0" name="{name}" width="{WIDTH}" height="{HEIGHT}">{shapes}</image>'
        return read_export(write_file(tmp_path / 'annotations.xml', format_cvat(body)))

    return read_shapes


@pytest.mark.parametrize('box', ['width="3" height="2"', 'width="2" height="1"'])
def test_mask_runs_are_row_major(box, read_shapes):
    annotations = read_shapes(f'<mask label="cat" rle="0, 2, 3, 1" left="5" top="7" {box}/>')
    assert np.argwhere(decode_mask(annotations.images[0].instances[0])).tolist() == [[7, 5], [7, 6], [8, 7]]


def test_rotation_is_clockwise_and_box_is_ignored_region(read_shapes):
    annotations = read_shapes(
        '<ellipse label="cat" cx="20" cy="15" rx="14" ry="4" rotation="45.00"/>'
        '<box label="cat" xtl="6" ytl="11" xbr="34" ybr="19" rotation="45.00"/>'
        f'<polyline label="cat" {POINTS}/><tag label="cat"/>'
    )
    ellipse, box = annotations.images[0].instances
    assert (ellipse.area, box.area) == pytest.approx((56 * math.pi, 224), rel=0.06)
    for instance in (ellipse, box):
        assert decode_mask(instance)[22, 27] and not decode_mask(instance)[7, 27]
    assert (ellipse.crowd, box.crowd, annotations.skipped) == (False, True, {NO_AREA: 1})


def test_group_is_one_object(read_shapes):
    annotations = read_shapes(
        f'<polygon label="cat" {POINTS} group_id="1"><attribute name="age">2</attribute></polygon>'
        '<mask label="cat" rle="0,4" left="30" top="0" width="2" height="2" group_id="1"/>'
        '<box label="cat" xtl="4" ytl="0" xbr="32" ybr="10" group_id="1"/>'
        + f'<polygon label="cat" {POINTS} group_id="0"/>'
        * 2
    )
    assert list_areas(annotations) == {'a.png': [('cat', 132), ('cat', 128), ('cat', 128)]}


def test_frame_name_needs_no_suffix(read_shapes):
    check_data(read_shapes(f'<polygon label="cat" {POINTS}/>', name='a'), None)


def test_tracks_label_frames_until_outside(tmp_path):
    shapes = ''.join(f'<polygon frame="{frame}" outside="{frame // 2}" {POINTS}/>' for frame in range(3))
    write_file(tmp_path / 'annotations.xml', format_cvat(f'<track id="0" label="cat">{shapes}</track>'))
    with pytest.raises(InputError, match='Save images'):
        read_export(tmp_path)
    for frame in range(3):
        write_image(tmp_path / f'images/frame_00000{frame}.PNG')
    assert list_areas(read_export(tmp_path)) == {
        f'frame_00000{frame}.PNG': [('cat', 128)] for frame in (0, 1)
    }


@pytest.mark.parametrize(
    ('shapes', 'message'),
    [
        ('<polygon label="cat"/>', r"<polygon> of the image a\.png has no attribute 'points'"),
        ('<polygon label="cat" points="1,x"/>', "is invalid: .*'x'"),
        ('<mask label="cat" rle="1, 99" left="0" top="0" width="2" height="2"/>', 'do not sum to 2 x 2'),
        ('<mask label="cat" rle="1" left="0" top="0" width="99999" height="99999"/>', 'exceeds the limit'),
        ('<polygon', 'not valid XML'),
    ],
)
def test_invalid_file_is_rejected_with_cause(shapes, message, read_shapes):
    with pytest.raises(InputError, match=message):
        read_shapes(shapes)
