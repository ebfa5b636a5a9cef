"""Which classes each step learns. Plain Python: class names are the identity, and labels derive from them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mmcis.utils.errors import InputError
from mmcis.utils.key_validation import check_keys, find_similar_name

GROUPS = ('base', 'intermediate', 'new', 'all')
SCENARIO_KEYS = ('split', 'order', 'steps', 'max_iters', 'extend', 'extend_config', 'update')


@dataclass(frozen=True)
class Scenario:
    """The class names of each step. A class's integer label is its index in `classes`."""

    steps: tuple[tuple[str, ...], ...]

    @classmethod
    def from_steps(cls, steps: Sequence[Sequence[str]]) -> 'Scenario':
        return cls(tuple(tuple(step) for step in steps))

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(name for step in self.steps for name in step)

    def get_prefix(self, step: int) -> 'Scenario':
        """Return the steps up to and including `step`."""
        return Scenario(self.steps[: step + 1])

    def get_first_label(self, step: int) -> int:
        """The label of `step`'s first class, which is the number of classes before it."""
        return sum(map(len, self.steps[:step]))

    def get_groups(self) -> dict[str, tuple[str, ...]]:
        """The classes in each of `GROUPS` after the last step. A group may be empty."""
        return {
            'base': self.steps[0],
            'intermediate': Scenario(self.steps[1:-1]).classes,
            'new': self.steps[-1] if len(self) > 1 else (),
            'all': self.classes,
        }


def check_scenario_options(options: Mapping[str, Any] | None) -> None:
    check_keys(options, SCENARIO_KEYS, 'scenario')
    max_iters = (options or {}).get('max_iters')
    if max_iters is not None and (type(max_iters) is not int or max_iters < 1):
        raise InputError(f'`scenario.max_iters` must be a positive integer, not {max_iters!r}.')


def parse_scenario(
    options: Mapping[str, Any], available_classes: Sequence[str], learned: Scenario = Scenario(())
) -> Scenario:
    """Divide classes into steps, as a `scenario` config specifies.

    Args:
        options: `steps`, or else `split` and `order`. With none of them, all classes form one step.
        available_classes: the classes that have a training instance, by category id.
        learned: the steps of the checkpoint being extended. The new steps follow them.
    """
    check_scenario_options(options)
    known_classes = set(learned.classes)
    if options.get('steps') is not None:
        steps = [_parse_names(step, 'steps') for step in _require_list(options['steps'], 'steps')]
        _check_names([name for step in steps for name in step], available_classes, known_classes, 'steps')
        return Scenario.from_steps([*learned.steps, *steps])
    if options.get('order') is not None:
        order = _parse_names(options['order'], 'order')
        _check_names(order, available_classes, known_classes, 'order')
    else:
        order = [name for name in available_classes if name not in known_classes]
    if not order and options.get('update'):
        return Scenario.from_steps([*learned.steps, ()])
    if not order:
        raise InputError(
            f'The training set adds no class: the checkpoint has all of {list(available_classes)}. '
            'To improve some, name them after --update.'
            if known_classes and available_classes
            else 'The training set has no instance of any class.'
        )
    steps = []
    for size in _parse_step_sizes(options.get('split'), len(order)):
        steps.append(order[:size])
        order = order[size:]
    return Scenario.from_steps([*learned.steps, *steps])


def parse_updated_classes(
    options: Mapping[str, Any], available_classes: Sequence[str], learned: Scenario
) -> tuple[str, ...]:
    """Return the classes of `learned` that `scenario.update` names."""
    if not options.get('update'):
        return ()
    names = [unicodedata.normalize('NFC', name) for name in _parse_names(options['update'], 'update')]
    for name in names:
        if name not in learned.classes:
            similar_name = find_similar_name(name, learned.classes)
            hint = f'Did you mean {similar_name!r}?' if similar_name else '`mmcis info` lists its classes.'
            if name in available_classes:
                hint = 'A new class needs no --update.'
            raise InputError(f'Cannot update {name!r}: the checkpoint to extend has no such class. {hint}')
    _check_names(names, available_classes, set(), 'update')
    return tuple(name for name in learned.classes if name in names)


def _parse_step_sizes(split: Any, num_classes: int) -> list[int]:
    if split is None:
        return [num_classes]
    if not re.fullmatch(r'\s*[0-9]{1,9}(\s*-\s*[0-9]{1,9})*\s*', str(split)):
        raise InputError(f"`scenario.split` must be a string such as '10-2' or '10-5-3-2', not {split!r}.")
    sizes = [int(size) for size in str(split).split('-')]
    if 0 in sizes:
        raise InputError(f'The split {split!r} has a step with no class.')
    if len(sizes) != 2:
        if sum(sizes) != num_classes:
            raise InputError(
                f'The split {split!r} adds up to {sum(sizes)} classes, but there are {num_classes} to learn. '
                'To learn only some, name them in `scenario.order`.'
            )
        return sizes
    base, size = sizes
    if base >= num_classes:
        raise InputError(
            f'The split {split!r} leaves no class for a second step: there are only {num_classes} to learn.'
        )
    return [base, *(min(size, remaining) for remaining in range(num_classes - base, 0, -size))]


def _require_list(value: Any, option: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple) or not value:
        example = "[['cat', 'dog'], ['bird']]" if option == 'steps' else "['cat', 'dog']"
        raise InputError(f'`scenario.{option}` contains {value!r} where a list is expected, as in {example}.')
    return value


def _parse_names(value: Any, option: str) -> list[str]:
    # `--cfg-options` turns a name such as 7 into a number.
    return [str(name) for name in _require_list(value, option)]


def _check_names(
    names: Sequence[str], available_classes: Sequence[str], known_classes: set[str], option: str
) -> None:
    available_set = set(available_classes)
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f'`scenario.{option}` names the class {name!r} {count} times.')
        if name in known_classes:
            raise InputError(f'`scenario.{option}` names {name!r}, which the checkpoint already has.')
        if name not in available_set:
            similar_name = find_similar_name(name, available_classes)
            hint = (
                f'Did you mean {similar_name!r}?'
                if similar_name
                else f'It has: {", ".join(map(repr, available_classes))}.'
            )
            raise InputError(
                f'`scenario.{option}` names the class {name!r}, but the training set has no instance of it. '
                + hint
            )
