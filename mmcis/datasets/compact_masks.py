"""Instance masks whose memory is proportional to their boxes, not to the image."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from mmcv import rescale_size
from mmdet.structures.bbox import get_box_type
from mmdet.structures.mask import BitmapMasks

from mmcis.datasets.masks import decode_rle_crop
from mmcis.structures.annotations import Rle

#: (top, left, uint8 bitmap). The mask is zero outside the bitmap.
Crop = tuple[int, int, np.ndarray]

_PADDING = -1


class _PackedCrop(NamedTuple):
    top: int
    left: int
    width: int
    bits: np.ndarray


class CompactMasks(BitmapMasks):
    """`BitmapMasks` stored as bit-packed crops, with identical results.

    Resizing, flipping, cropping and padding only select rows and columns. They update one index per axis,
    which all masks have in common. Inherited methods work on full-size bitmaps.

    Args:
        rows, columns: for each output row and column, its index in the crops' image, or -1 for padding.
    """

    def __init__(self, crops: Sequence[_PackedCrop], rows: np.ndarray, columns: np.ndarray) -> None:
        self._crops, self._rows, self._columns = crops, rows, columns
        self.height, self.width = len(rows), len(columns)

    @classmethod
    def from_crops(cls, crops: Iterable[Crop], height: int, width: int) -> 'CompactMasks':
        packed = [
            _PackedCrop(top, left, crop.shape[1], np.packbits(crop, axis=1)) for top, left, crop in crops
        ]
        return cls(packed, np.arange(height, dtype=np.int32), np.arange(width, dtype=np.int32))

    @classmethod
    def from_rles(cls, rles: Iterable[Rle], height: int, width: int) -> 'CompactMasks':
        return cls.from_crops(map(decode_rle_crop, rles), height, width)

    def iter_crops(self) -> Iterator[Crop]:
        for top, left, width, bits in self._crops:
            output_top, rows = _select_range(self._rows, top, len(bits))
            output_left, columns = _select_range(self._columns, left, width)
            crop = np.unpackbits(bits.take(rows, axis=0), axis=1, count=width)
            yield output_top, output_left, crop.take(columns, axis=1)

    def repack(self) -> 'CompactMasks':
        """Store the crops at the current resolution."""
        return self.from_crops(self.iter_crops(), self.height, self.width)

    @property
    def masks(self) -> np.ndarray:
        """A new (len, height, width) array."""
        bitmaps = np.zeros((len(self), self.height, self.width), np.uint8)
        for bitmap, (top, left, crop) in zip(bitmaps, self.iter_crops(), strict=True):
            bitmap[top : top + crop.shape[0], left : left + crop.shape[1]] = crop
        return bitmaps

    @property
    def areas(self) -> np.ndarray:
        return np.array([np.count_nonzero(crop) for _, _, crop in self.iter_crops()], np.int64)

    def __len__(self) -> int:
        return len(self._crops)

    def __getitem__(self, index: Any) -> 'CompactMasks':
        indices = np.arange(len(self))[index].reshape(-1)
        return CompactMasks([self._crops[i] for i in indices], self._rows, self._columns)

    def __repr__(self) -> str:
        return f'CompactMasks(num_masks={len(self)}, height={self.height}, width={self.width})'

    def get_bboxes(self, dst_type: str = 'hbox') -> Any:
        boxes = np.zeros((len(self), 4), np.float32)
        for box, (top, left, crop) in zip(boxes, self.iter_crops(), strict=True):
            if crop.any():
                x, y, width, height = cv2.boundingRect(crop)
                box[:] = left + x, top + y, left + x + width, top + y + height
        return get_box_type(dst_type)[1](boxes)

    def rescale(self, scale: float | tuple[int, int]) -> 'CompactMasks':
        return self.resize(rescale_size((self.width, self.height), scale)[::-1])

    def resize(self, out_shape: tuple[int, int]) -> 'CompactMasks':
        # OpenCV resizes the indices, so that they round as its nearest-neighbor interpolation does.
        rows = cv2.resize(self._rows[:, None], (1, out_shape[0]), interpolation=cv2.INTER_NEAREST)
        columns = cv2.resize(self._columns[None], (out_shape[1], 1), interpolation=cv2.INTER_NEAREST)
        return CompactMasks(self._crops, rows.ravel(), columns.ravel())

    def flip(self, flip_direction: str = 'horizontal') -> 'CompactMasks':
        row_step, column_step = {'horizontal': (1, -1), 'vertical': (-1, 1), 'diagonal': (-1, -1)}[
            flip_direction
        ]
        return CompactMasks(self._crops, self._rows[::row_step].copy(), self._columns[::column_step].copy())

    def crop(self, bbox: np.ndarray) -> 'CompactMasks':
        x1, y1, x2, y2 = np.clip(bbox, 0, [self.width, self.height] * 2)
        return CompactMasks(
            self._crops, self._rows[y1 : max(y2, y1 + 1)], self._columns[x1 : max(x2, x1 + 1)]
        )

    def pad(self, out_shape: tuple[int, int], pad_val: int = 0) -> BitmapMasks:
        return super().pad(out_shape, pad_val) if pad_val else self.expand(*out_shape, 0, 0)

    def expand(self, expanded_h: int, expanded_w: int, top: int, left: int) -> 'CompactMasks':
        rows, columns = np.full(expanded_h, _PADDING, np.int32), np.full(expanded_w, _PADDING, np.int32)
        rows[top : top + self.height], columns[left : left + self.width] = self._rows, self._columns
        return CompactMasks(self._crops, rows, columns)


def _select_range(indices: np.ndarray, start: int, length: int) -> tuple[int, np.ndarray]:
    """Return the offset of the entries in [start, start + length), and those entries minus `start`.

    They are contiguous, because every transform keeps `indices` monotonic between its padding.
    """
    offsets = np.flatnonzero((indices >= start) & (indices < start + length))
    return (int(offsets[0]) if len(offsets) else 0), indices[offsets] - start
