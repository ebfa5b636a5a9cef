import cv2
import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from mmcis.datasets.writers.polygons import MIN_IOU, join_rings, trace_polygons
from mmcis.structures.rle import encode_mask


def compute_iou(polygons, mask):
    rle = coco_mask.merge(coco_mask.frPyObjects([polygon.ravel() for polygon in polygons], *mask.shape))
    return coco_mask.iou([rle], [encode_mask(mask)], [0])[0, 0]


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=12), fill=st.nothing()), st.integers(1, 7))
def test_polygons_rasterize_to_mask(pattern, scale):
    mask = pattern.repeat(scale, 0).repeat(scale, 1)
    polygons = trace_polygons(encode_mask(mask))
    if not mask.any():
        assert polygons == []
        return
    assert min(compute_iou(polygons, mask), compute_iou([join_rings(polygons)], mask)) >= MIN_IOU
    assert all((polygon >= 0).all() and (polygon <= mask.shape[::-1]).all() for polygon in polygons)


def test_ring_with_island_has_two_parts_and_few_vertices():
    mask = np.zeros((900, 1200), np.uint8)
    for radius, value in ((400, 1), (200, 0), (100, 1)):
        cv2.circle(mask, (700, 450), radius, value, -1)
    polygons = trace_polygons(encode_mask(mask > 0))
    assert len(polygons) == 2 and sum(map(len, polygons)) < 100
    assert compute_iou(polygons, mask > 0) >= MIN_IOU
