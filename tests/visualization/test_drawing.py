import itertools

import numpy as np
import pytest

from mmcis.utils.palette import get_class_color
from mmcis.visualization.drawing import OPACITY, draw_instances

GRAY = np.full((120, 160, 3), 100, np.uint8)


def build_squares(*corners, labels, scores):
    masks = np.zeros((len(corners), 120, 160), bool)
    for mask, (x, y) in zip(masks, corners, strict=True):
        mask[y : y + 40, x : x + 40] = True
    boxes = np.array([[x, y, x + 40, y + 40] for x, y in corners], float).reshape(-1, 4)
    return dict(masks=masks, bboxes=boxes, labels=np.array(labels), scores=np.array(scores))


def test_tints_only_the_masks_above_score_thr():
    instances = build_squares((10, 20), (100, 60), labels=[1, 0], scores=[0.9, 0.2])
    drawing = draw_instances(GRAY, instances, ['a', 'b'], score_thr=0.5, captions=False)
    assert ((drawing != GRAY).any(axis=2) == instances['masks'][0]).all()
    assert drawing[40, 30] == pytest.approx(
        100 * (1 - OPACITY) + OPACITY * np.array(get_class_color(1)), abs=1
    )
    assert (GRAY == 100).all()


def test_a_mask_outside_its_box_is_drawn_completely():
    instances = build_squares((10, 20), labels=[0], scores=[0.9]) | dict(
        bboxes=np.array([[20.0, 30, 25, 35]])
    )
    drawing = draw_instances(GRAY, instances, ['a'], captions=False)
    assert ((drawing != GRAY).any(axis=2) == instances['masks'][0]).all()


def test_a_class_looks_the_same_at_a_later_step_and_in_either_channel_order():
    instances = build_squares((10, 20), labels=[1], scores=[0.9])
    drawing = draw_instances(GRAY, instances, ['a', 'b'])
    assert (draw_instances(GRAY, instances, ['a', 'b', 'c']) == drawing).all()
    assert (draw_instances(GRAY, instances, ['a', 'b'], bgr=True)[..., ::-1] == drawing).all()


@pytest.mark.parametrize('name', ['колесо', '车轮', 'عجلة', '🚗', 'two\nlines', 'x' * 5000, ''], ids=range(7))
def test_any_name_gets_a_caption_inside_the_image(name):
    instances = build_squares((150, 115), labels=[0], scores=[0.9])
    uncaptioned = draw_instances(GRAY, instances, [name], captions=False)
    assert (draw_instances(GRAY, instances, [name]) != uncaptioned).any()


def test_nothing_to_draw():
    assert (draw_instances(GRAY, build_squares(labels=[], scores=[]), ['a']) == GRAY).all()
    instances = build_squares((10, 20), labels=[0], scores=[0.9])
    instances['masks'][:] = False
    assert (draw_instances(GRAY, instances, ['a'], captions=False) == GRAY).all()


def test_twenty_classes_have_distinct_colors():
    colors = np.array([get_class_color(label) for label in range(20)], float)
    assert min(np.linalg.norm(a - b) for a, b in itertools.combinations(colors, 2)) > 70
