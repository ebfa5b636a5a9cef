import pytest

from mmcis.datasets.mask_survival import check_resized_masks
from mmcis.structures.annotations import Annotations, ImageRecord, Instance
from mmcis.utils.errors import InputError


def build_annotations(num_small, num_large):
    """Squares of 5 and 50 pixels. Resizing by 1/10 samples no pixel of the former."""
    size, instances = (3000, 4000), []
    for index, side in enumerate([5] * num_small + [50] * num_large):
        low, high = index * 100 + 2, index * 100 + 2 + side
        instances.append(Instance('mite', [[low, low, high, low, high, high, low, high]], size))
    return Annotations([ImageRecord(1, 'a.jpg', *size, instances)], ('mite',), source='a.json')


@pytest.mark.parametrize(
    'resize',
    [
        {'type': 'Resize', 'scale': (400, 400), 'keep_ratio': True},
        {'type': 'Resize', 'scale_factor': 0.1},
        {'type': 'RandomChoiceResize', 'scales': [(400, 300)]},
    ],
)
def test_class_that_loses_many_masks_is_rejected(resize):
    with pytest.raises(
        InputError, match=r"3 of 10 masks of 'mite' are empty.*4000 x 3000 images to 400 x 300"
    ):
        check_resized_masks(build_annotations(3, 7), ['mite'], [resize])
    check_resized_masks(build_annotations(2, 8), ['mite'], [resize])
    check_resized_masks(build_annotations(3, 7), ['another step'], [resize])


@pytest.mark.parametrize('pipeline', [[], [{'type': 'Resize', 'scale': (2000, 1500)}]])
def test_masks_that_survive_are_accepted(pipeline):
    check_resized_masks(build_annotations(10, 0), ['mite'], pipeline)
