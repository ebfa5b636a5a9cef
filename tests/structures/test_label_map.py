import pytest

from mmcis.structures.label_map import UNMAPPED, LabelMap
from mmcis.utils.errors import InputError


def test_steps_and_predictors_grow_independently():
    label_map = LabelMap.from_cfg([['a', 'b']]).add_step(['c']).add_predictor([None]).add_step(['d'])
    assert label_map.to_cfg() == dict(
        steps=[['a', 'b'], ['c'], ['d']], label_map=[['a', 'b', 'c'], [None, 'd']]
    )
    assert LabelMap.from_cfg(**label_map.to_cfg()) == label_map
    assert label_map.get_labels(label_map.predictors[1]) == (UNMAPPED, 3)
    assert label_map.get_output_indices(label_map.predictors[1]) == (UNMAPPED, UNMAPPED, UNMAPPED, 1)
    assert label_map.select_predictors(1) == LabelMap.from_cfg([['a', 'b'], ['c']])


@pytest.mark.parametrize(('outputs', 'message'), [([['a', 'x']], "'x'"), ([['a', 'b', 'a']], '2 outputs')])
def test_unknown_or_repeated_class_is_rejected(outputs, message):
    with pytest.raises(InputError, match=message):
        LabelMap.from_cfg([['a', 'b']], outputs)
