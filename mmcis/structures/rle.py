"""COCO's run-length encoding, in time proportional to a mask's extent, not to its image's size."""

from typing import Any

import numpy as np
from pycocotools import mask as coco_mask


def encode_mask(
    mask: np.ndarray, *, origin: tuple[int, int] = (0, 0), size: tuple[int, int] | None = None
) -> dict[str, Any]:
    """Encode a (height, width) boolean array as compressed RLE.

    pycocotools needs the whole image transposed, which for a large photo takes longer than inference.

    Args:
        origin: the (top, left) of `mask`, if it is a crop of an image whose (height, width) is `size`.
    """
    height, width = size or mask.shape
    rows = np.flatnonzero(mask.any(axis=1))
    edges = np.empty(0, np.int64)
    if len(rows):
        band = mask[rows[0] : rows[-1] + 1]
        left, right = np.flatnonzero(band.any(axis=0))[[0, -1]]
        region = np.pad(band[:, left : right + 1], ((1, 1), (0, 0)))
        y, x = np.divmod(np.flatnonzero(region[1:] != region[:-1]), region.shape[1])
        edges, counts = np.unique(
            (x + left + origin[1]) * height + y + rows[0] + origin[0], return_counts=True
        )
        # A run that ends at the bottom of a column and starts again at the top of the next is one run.
        edges = edges[(counts == 1) & (edges < height * width)]
    runs = np.diff(edges, prepend=0, append=height * width)
    rle = coco_mask.frPyObjects({'size': [height, width], 'counts': runs}, height, width)
    return {'size': [height, width], 'counts': rle['counts'].decode()}
