import pytest
import torch
from mmdet.structures import DetDataSample
from mmengine.structures import InstanceData

from mmcis.models.adapters.fitting import fit_num_views, fit_scale


@pytest.mark.parametrize(
    ('long_side', 'enlargement', 'object_size', 'expected'),
    [
        (1280, 0.5, 16, 1),
        (1280, 0.5, 64, 0.5),
        (1280, 0.5, 600, 0.25),
        (1280, 2, 16, 0.5),
        (320, 1, 200, 1),
        (128, 1, 100, 1),
    ],
)
def test_scale_follows_objects_and_image_resolution(long_side, enlargement, object_size, expected):
    sample = DetDataSample(metainfo=dict(img_shape=(100, long_side), scale_factor=(enlargement,) * 2))
    sample.gt_instances = InstanceData(bboxes=torch.tensor([[0.0, 0, object_size, object_size]]))
    assert fit_scale([sample]) == expected


def test_small_datasets_get_more_views():
    assert [fit_num_views(1200, num_images) for num_images in (2, 50, 1000)] == [6, 4, 1]
