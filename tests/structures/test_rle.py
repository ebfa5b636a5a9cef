import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pycocotools import mask as coco_mask

from mmcis.structures.rle import encode_mask


@given(arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=6), elements=st.booleans()))
def test_encoding_matches_pycocotools(mask):
    expected = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    assert encode_mask(mask) == {'size': expected['size'], 'counts': expected['counts'].decode()}
