import pytest
import torch

from mmcis.models.layers.mask_allocation import allocate_masks


@pytest.mark.parametrize('shape', [(0, 5, 7), (3, 5, 7), (3, 3000, 4000)])
def test_masks_are_zeroed(shape):
    earlier = allocate_masks(*shape, torch.device('cpu')).fill_(True)
    masks = allocate_masks(*shape, torch.device('cpu'))
    assert (masks.shape, masks.dtype) == (shape, torch.bool)
    assert earlier.all()
    assert not masks.any()
