import pytest
from mmdet.datasets import CocoDataset

from mmcis.checkpoints.class_names import find_class_names
from mmcis.checkpoints.config_parser import parse_config
from mmcis.utils.errors import InputError

COCO_NAMES = list(CocoDataset.METAINFO['classes'])


def find_names(num_classes, test_type, train_type=None, **meta):
    config = parse_config(
        f'test_dataloader = dict(dataset=dict(type={test_type}, pipeline=[]))\n'
        "train_dataloader = dict(dataset=dict(type='RepeatDataset', "
        f'dataset=dict(type={train_type or test_type}, pipeline=[])))'
    )
    return find_class_names(num_classes, meta, config, config_first=False)


def test_unnamed_outputs_take_the_classes_of_the_configs_dataset():
    assert find_names(80, "'CocoDataset'") == find_names(80, "'mmdet.CocoDataset'") == COCO_NAMES
    assert find_names(8, "'CityscapesDataset'")[:2] == ['person', 'rider']


@pytest.mark.parametrize(
    'types',
    [
        ["'FruitDataset'"],
        ["'BaseDetDataset'"],
        ["'VOCDataset'"],
        ['get_type()'],
        ["'CocoDataset'", "'Fruit'"],
    ],
)
def test_80_unnamed_outputs_of_another_dataset_are_rejected(types):
    with pytest.raises(InputError, match='does not say which'):
        find_names(80, *types)


def test_only_cocos_underscored_names_are_updated():
    old_names = [name.replace(' ', '_') for name in COCO_NAMES]
    assert find_names(80, None, CLASSES=old_names) == COCO_NAMES
    assert find_names(81, None, CLASSES=[*old_names, 'my_class']) == [*COCO_NAMES, 'my_class']
    assert find_names(2, None, CLASSES=['traffic_light', 'car']) == ['traffic_light', 'car']
