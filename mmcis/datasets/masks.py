"""Validates and converts COCO masks. pycocotools does not validate its input."""

import math
import re
from array import array
from typing import Any

import cv2
import numpy as np
from pycocotools import mask as coco_mask

from mmcis.structures.annotations import Mask, Rle
from mmcis.utils.errors import InputError

MAX_POINTS = 100_000
#: In pixels. Rasterization takes time and memory in proportion to the perimeter.
MAX_PERIMETER = 1_000_000


def compact_polygons(segmentation: list) -> list[array]:
    """Return polygons as flat arrays, which take a quarter of the memory of lists."""
    if segmentation and not isinstance(segmentation[0], list | array):
        segmentation = [segmentation]  # One polygon, without the outer list.
    try:
        return [array('d', polygon) for polygon in segmentation]
    except TypeError:  # Numbers as strings, or points as [x, y] pairs.
        polygons = [np.array(polygon, float) for polygon in segmentation]
        return [array('d', polygon.tobytes()) for polygon in polygons]


def parse_mask(segmentation: Any, height: int, width: int) -> Mask | None:
    """Return a COCO `segmentation` as polygons or compressed RLE, or None if it covers no pixel."""
    try:
        if isinstance(segmentation, dict):
            return _parse_rle(segmentation, height, width)
        if isinstance(segmentation, list):
            return _filter_polygons(compact_polygons(segmentation), height, width)
    except InputError:
        raise
    except (KeyError, OverflowError, TypeError, ValueError):
        pass
    raise InputError('its `segmentation` is neither polygons nor RLE')


def decode_rle_crop(rle: Rle) -> tuple[int, int, np.ndarray]:
    """Return (top, left, bitmap) for the mask's bounding box, without allocating the full-size mask."""
    left, top, width, height = coco_mask.toBbox(rle).astype(int).tolist()
    counts, image_height = rle['counts'], rle['size'][0]
    run_ends = _parse_run_lengths(counts if isinstance(counts, str) else counts.decode()).cumsum()
    # RLE is column-major, so the box's columns are one contiguous range.
    start = left * image_height
    runs = np.diff(run_ends.clip(start, start + width * image_height), prepend=start)
    columns = np.repeat(np.arange(len(runs), dtype=np.uint8) & 1, runs).reshape(width, image_height)
    return top, left, columns[:, top : top + height].T


def transform_polygons(polygons: Any, matrix: Any) -> list[array]:
    """Apply a 2 x 3 affine `matrix` to flat polygons."""
    matrix = np.asarray(matrix, float)
    transformed = (np.reshape(polygon, (-1, 2)) @ matrix[:, :2].T + matrix[:, 2] for polygon in polygons)
    return [array('d', points.tobytes()) for points in transformed]


def _filter_polygons(polygons: list[array], height: int, width: int) -> Mask | None:
    if sum(map(len, polygons)) > 2 * MAX_POINTS:
        raise InputError(f'its polygons exceed the limit of {MAX_POINTS:,} points')
    valid_polygons, total_perimeter, covers_pixel = [], 0.0, False
    for polygon in polygons:
        if len(polygon) < 6 or len(polygon) % 2:
            continue
        points = np.frombuffer(array('f', polygon), np.float32).reshape(-1, 2)
        perimeter = cv2.arcLength(points, True)
        if math.isnan(perimeter):
            continue
        total_perimeter += perimeter
        if total_perimeter > MAX_PERIMETER or max(abs(polygon[0]), abs(polygon[1])) > MAX_PERIMETER:
            raise InputError(f'its perimeter exceeds the limit of {MAX_PERIMETER:,} pixels')
        valid_polygons.append(polygon)
        # A shape whose area exceeds its perimeter covers a pixel, so most masks need no rasterization.
        if not covers_pixel and cv2.contourArea(points) > perimeter:
            x, y, w, h = cv2.boundingRect(points)
            covers_pixel = x >= 0 and y >= 0 and x + w <= width + 1 and y + h <= height + 1
    if valid_polygons and not covers_pixel:
        covers_pixel = (
            coco_mask.area(coco_mask.merge(coco_mask.frPyObjects(valid_polygons, height, width))) > 0
        )
    return valid_polygons if covers_pixel else None


def _parse_rle(rle: dict, height: int, width: int) -> Mask | None:
    rows, columns = (float(side) for side in rle['size'])
    if (rows, columns) != (height, width):
        raise InputError(f'its RLE is for {columns:g} x {rows:g} pixels, but its image is {width} x {height}')
    counts = rle['counts']
    runs = _parse_run_lengths(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if runs.ndim != 1 or not ((runs >= 0) & (runs <= height * width)).all() or runs.sum() != height * width:
        raise InputError(f'the runs of its RLE do not sum to {width} x {height} pixels')
    if not runs[1::2].any():
        return None
    compressed = coco_mask.frPyObjects({'size': [height, width], 'counts': runs}, height, width)
    return {'size': compressed['size'], 'counts': compressed['counts'].decode()}


def _parse_run_lengths(counts: str) -> np.ndarray:
    """COCO's string holds five bits per character, least significant first, plus 32 if more follow."""
    if re.search('[^0-o]|[P-o]{7}|[P-o]$', counts) or not counts:
        raise ValueError(counts)
    codes = np.frombuffer(counts.encode(), np.uint8).astype(np.int64) - 48
    ends = np.flatnonzero(codes < 32)
    lengths = np.diff(ends, prepend=-1)
    starts = ends - lengths + 1
    runs = np.add.reduceat((codes & 31) << 5 * (np.arange(len(codes)) - starts.repeat(lengths)), starts)
    runs -= (codes[ends] >> 4) << 5 * lengths  # The last character's top bit is the sign.
    for first in (1, 2):  # From the fourth on, a number is the difference from the one two before it.
        runs[first::2] = runs[first::2].cumsum()
    return runs
