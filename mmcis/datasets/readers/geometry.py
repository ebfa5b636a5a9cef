"""Converts the shapes that labeling tools draw to COCO polygons and RLE."""

import math
from array import array

import numpy as np

from mmcis.datasets.masks import transform_polygons
from mmcis.structures.annotations import Rle
from mmcis.structures.rle import encode_mask

_MAX_CHORD_ERROR = 0.02
_MIN_VERTICES, _MAX_VERTICES = 32, 1024


def build_rectangle(x1: float, y1: float, x2: float, y2: float, *, degrees: float = 0) -> array:
    """`degrees` is a clockwise rotation about the center."""
    corners = array('d', [x1, y1, x2, y1, x2, y2, x1, y2])
    return _rotate_polygon(corners, (x1 + x2) / 2, (y1 + y2) / 2, degrees) if degrees else corners


def build_ellipse(x: float, y: float, x_radius: float, y_radius: float, *, degrees: float = 0) -> array:
    num_vertices = math.pi * math.sqrt(max(abs(x_radius), abs(y_radius)) / (2 * _MAX_CHORD_ERROR))
    num_vertices = 4 * math.ceil(min(max(num_vertices, _MIN_VERTICES), _MAX_VERTICES) / 4)
    angles = np.linspace(0, 2 * math.pi, num_vertices, endpoint=False)
    points = np.column_stack([x + x_radius * np.cos(angles), y + y_radius * np.sin(angles)])
    return _rotate_polygon(points, x, y, degrees)


def place_bitmap(bitmap: np.ndarray, left: int, top: int, size: tuple[int, int]) -> Rle:
    """Encode `bitmap` at (`left`, `top`) of an image of `size`, clipped to the image."""
    visible = bitmap[max(-top, 0) : max(size[0] - top, 0), max(-left, 0) : max(size[1] - left, 0)]
    return encode_mask(visible, origin=(max(top, 0), max(left, 0)), size=size)


def _rotate_polygon(polygon: array | np.ndarray, x: float, y: float, degrees: float) -> array:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = [[cos, -sin, x - x * cos + y * sin], [sin, cos, y - x * sin - y * cos]]
    return array('d', np.round(transform_polygons([polygon], matrix)[0], 3).tobytes())
