import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mmcis.structures.scenario import Scenario, parse_scenario
from mmcis.utils.errors import InputError

NAMES = st.lists(st.text(min_size=1, max_size=4), min_size=2, max_size=12, unique=True)


def parse_steps(available='abcdef', learned=(), **options):
    scenario = parse_scenario(options, list(available), Scenario.from_steps(learned))
    return [''.join(step) for step in scenario.steps]


@pytest.mark.parametrize(
    ('options', 'expected'),
    [
        ({}, ['abcdef']),
        ({'split': 6}, ['abcdef']),
        ({'split': '2-2'}, ['ab', 'cd', 'ef']),
        ({'split': ' 3 - 2 '}, ['abc', 'de', 'f']),
        ({'split': '4-9'}, ['abcd', 'ef']),
        ({'split': '3-1-2'}, ['abc', 'd', 'ef']),
        ({'split': '2-1', 'order': ('f', 'a', 'c')}, ['fa', 'c']),
        ({'split': '9-9', 'steps': [['c'], ['b', 'a']]}, ['c', 'ba']),
        ({'available': '789', 'order': [9, 7]}, ['97']),
        ({'learned': ['xb', 'a']}, ['xb', 'a', 'cdef']),
        ({'learned': ['xb'], 'split': '3-2'}, ['xb', 'acd', 'ef']),
    ],
)
def test_options_give_expected_steps(options, expected):
    assert parse_steps(**options) == expected


@pytest.mark.parametrize(
    ('options', 'message'),
    [
        ({'split': '6-1'}, 'leaves no class for a second step'),
        ({'split': '3-0'}, 'a step with no class'),
        ({'split': '3-2-2'}, 'adds up to 7 classes, but there are 6'),
        ({'split': '3_2'}, 'must be a string such as'),
        ({'order': ['a', 'a']}, "'a' 2 times"),
        ({'available': ['wheel'], 'order': ['Wheel']}, "Did you mean 'wheel'"),
        ({'order': 'abc'}, 'a list is expected'),
        ({'steps': ['a', 'b']}, 'a list is expected'),
        ({'steps': [['a'], []]}, 'a list is expected'),
        ({'learned': ['a'], 'steps': [['a']]}, 'already has'),
        ({'learned': ['abcdef']}, 'adds no class'),
        ({'available': ''}, 'no instance of any class'),
        ({'spilt': '3-3'}, 'Did you mean `scenario.split`'),
        ({'max_iters': 0}, 'positive integer'),
    ],
)
def test_invalid_scenario_is_rejected(options, message):
    with pytest.raises(InputError, match=message):
        parse_steps(**options)


def test_groups_and_labels():
    scenario = Scenario.from_steps(['ab', 'c', 'de', 'f'])
    assert [scenario.get_first_label(step) for step in range(4)] == [0, 2, 3, 5]
    groups = [
        [''.join(names) for names in scenario.get_prefix(step).get_groups().values()] for step in (0, 1, 3)
    ]
    assert groups == [['ab', '', '', 'ab'], ['ab', '', 'c', 'abc'], ['ab', 'cde', 'f', 'abcdef']]


@given(NAMES, st.data())
def test_split_divides_any_order_into_steps_of_given_sizes(names, data):
    order = data.draw(st.permutations(names))
    base, size = data.draw(st.integers(1, len(names) - 1)), data.draw(st.integers(1, 15))
    scenario = parse_scenario({'split': f'{base}-{size}', 'order': order}, names)
    first, *middle, last = map(len, scenario.steps)
    assert scenario.classes == tuple(order)
    assert first == base and set(middle) <= {size} and 1 <= last <= size
    assert parse_scenario({'steps': scenario.steps}, names) == scenario
    groups = scenario.get_groups()
    assert groups['base'] + groups['intermediate'] + groups['new'] == groups['all']


@given(NAMES, st.data())
def test_extending_keeps_every_old_label(names, data):
    learned = Scenario.from_steps([names[: data.draw(st.integers(1, len(names) - 1))]])
    scenario = parse_scenario({}, data.draw(st.permutations(names)), learned)
    assert scenario.get_prefix(0) == learned
    assert sorted(scenario.classes) == sorted(names)


VALUES = st.recursive(
    st.none() | st.integers(-1, 7) | st.floats() | st.sampled_from('abcz') | st.text('0123- ', max_size=6),
    lambda inner: st.lists(inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300)
@given(st.dictionaries(st.sampled_from(['split', 'order', 'steps', 'max_iters']), VALUES, max_size=2))
def test_any_options_give_valid_scenario_or_input_error(options):
    try:
        scenario = parse_scenario(options, list('abcd'))
    except InputError:
        return
    assert all(scenario.steps)
    assert len(set(scenario.classes) & set('abcd')) == len(scenario.classes)
