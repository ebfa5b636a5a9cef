"""Traces a mask as polygons with few enough vertices to edit, which rasterize back to nearly that mask."""

from collections.abc import Sequence

import cv2
import numpy as np
from contourpy import FillType, contour_generator
from pycocotools import mask as coco_mask
from scipy.spatial import KDTree

from mmcis.datasets.masks import decode_rle_crop
from mmcis.structures.annotations import Rle
from mmcis.structures.rle import encode_mask

MIN_IOU = 0.98
#: In pixels. The largest that keeps `MIN_IOU` is used. 0 removes only collinear vertices, which is exact.
_TOLERANCES = (8, 4, 2, 1.4, 1, 0.75, 0.6, 0.45, 0)


def trace_polygons(rle: Rle) -> list[np.ndarray]:
    """Return an (n, 2) polygon for each part of a mask. An edge of zero width joins each hole to its part."""
    top, left, bitmap = decode_rle_crop(rle)
    if not bitmap.any():
        return []
    # OpenCV's contours run through the centers of the border pixels, which shrinks a mask. These run between
    # the centers, so every coordinate is a multiple of 0.5.
    generator = contour_generator(z=np.pad(bitmap, 1), fill_type=FillType.OuterOffset)
    parts = [
        [ring[:-1] for ring in np.split(np.round(2 * points - 1).astype(np.int32), offsets[1:-1])]
        for points, offsets in zip(*generator.filled(0.5, 2), strict=True)
    ]
    expected = encode_mask(bitmap.astype(bool))
    for tolerance in _TOLERANCES:
        polygons = _simplify_parts(parts, tolerance)
        if polygons and _compute_iou(polygons, expected) >= MIN_IOU:
            break
    return [polygon + np.array([left, top]) for polygon in polygons]


def join_rings(rings: Sequence[np.ndarray]) -> np.ndarray:
    """Join closed rings into one polygon, each by an edge to the nearest earlier vertex and back."""
    polygon, *others = rings
    for ring in others:
        distances, nearest = KDTree(polygon, balanced_tree=False, compact_nodes=False).query(ring)
        start = int(distances.argmin())
        index = nearest[start]
        polygon = np.concatenate([polygon[: index + 1], ring[start:], ring[: start + 1], polygon[index:]])
    return polygon


def _simplify_parts(parts: list[list[np.ndarray]], tolerance: float) -> list[np.ndarray]:
    """`parts` are lists of an outer ring and its holes, in half pixels. A collapsed ring is dropped."""
    polygons = []
    for rings in parts:
        outer, *holes = (_simplify_ring(ring, tolerance) / 2 for ring in rings)
        if len(outer) >= 3:
            polygons.append(join_rings([outer, *(hole for hole in holes if len(hole) >= 3)]))
    return polygons


def _simplify_ring(ring: np.ndarray, tolerance: float) -> np.ndarray:
    if tolerance:
        return cv2.approxPolyDP(ring, 2 * tolerance, closed=True)[:, 0]
    directions = np.sign(np.roll(ring, -1, axis=0) - ring)
    return ring[(directions != np.roll(directions, 1, axis=0)).any(axis=1)]


def _compute_iou(polygons: list[np.ndarray], expected: Rle) -> float:
    rles = coco_mask.frPyObjects([polygon.ravel() for polygon in polygons], *expected['size'])
    return float(coco_mask.iou([coco_mask.merge(rles)], [expected], [0])[0, 0])
