"""Maps the outputs of a model's predictors to its classes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mmcis.structures.scenario import Scenario
from mmcis.utils.errors import InputError

#: The label of an output that reports no class, and the output of a class that a predictor lacks.
UNMAPPED = -1

OutputNames = tuple[str | None, ...]


@dataclass(frozen=True)
class LabelMap:
    """Says which output of which predictor reports each class.

    A predictor is a part of a model that detects objects: a branch, a YOLACT head or an adapter. A class
    that has been updated is reported by several.

    Attributes:
        scenario: the classes of each step. A class's label is its index in `scenario.classes`.
        predictors: for each predictor, the class name of each output, or None if the output is not reported.
    """

    scenario: Scenario
    predictors: tuple[OutputNames, ...]

    def __post_init__(self) -> None:
        for outputs in self.predictors:
            for name, count in Counter(filter(None, outputs)).items():
                if name not in self._labels:
                    raise InputError(f'`label_map` names the class {name!r}, which is not in `steps`.')
                if count > 1:
                    raise InputError(
                        f'`label_map` gives the class {name!r} to {count} outputs of one predictor.'
                    )

    @classmethod
    def from_cfg(
        cls, steps: Sequence[Sequence[str]], label_map: Sequence[Sequence[str | None]] | None = None
    ) -> LabelMap:
        """Without `label_map`, one predictor reports all classes in the order of `steps`."""
        scenario = Scenario.from_steps(steps)
        return cls(scenario, tuple(map(tuple, label_map or [scenario.classes])))

    def to_cfg(self) -> dict[str, Any]:
        return {'steps': list(map(list, self.scenario.steps)), 'label_map': list(map(list, self.predictors))}

    @cached_property
    def _labels(self) -> dict[str, int]:
        return {name: label for label, name in enumerate(self.scenario.classes)}

    @cached_property
    def updated_classes(self) -> tuple[str, ...]:
        """The classes that several predictors report."""
        counts = Counter(name for outputs in self.predictors for name in outputs if name)
        return tuple(name for name, count in counts.items() if count > 1)

    def get_labels(self, names: Sequence[str | None]) -> tuple[int, ...]:
        return tuple(UNMAPPED if name is None else self._labels.get(name, UNMAPPED) for name in names)

    def get_output_indices(self, outputs: Sequence[str | None]) -> tuple[int, ...]:
        """Return the index of each class in `outputs`, by label."""
        indices = {name: index for index, name in enumerate(outputs)}
        return tuple(indices.get(name, UNMAPPED) for name in self._labels)

    def add_predictor(self, outputs: Sequence[str | None] = ()) -> LabelMap:
        return LabelMap(self.scenario, (*self.predictors, tuple(outputs)))

    def rename_classes(self, new_names: Mapping[str, str | None]) -> LabelMap:
        """`new_names` has every class, with None for one to remove. A step may be left without a class."""
        steps = [list(filter(None, map(new_names.__getitem__, step))) for step in self.scenario.steps]
        predictors = tuple(tuple(name and new_names[name] for name in outputs) for outputs in self.predictors)
        return LabelMap(Scenario.from_steps(steps), predictors)

    def add_step(self, names: Sequence[str]) -> LabelMap:
        """Add a step, with `names` as new outputs of the last predictor. A known class stays in its step."""
        *earlier, last = self.predictors
        new_names = [name for name in names if name not in self._labels]
        return LabelMap(Scenario.from_steps([*self.scenario.steps, new_names]), (*earlier, (*last, *names)))

    def select_predictors(self, count: int) -> LabelMap:
        """Return the map of the first `count` predictors, with only the classes that they report."""
        predictors = self.predictors[:count]
        reported = {name for outputs in predictors for name in outputs}
        steps = [[name for name in step if name in reported] for step in self.scenario.steps]
        return LabelMap(Scenario.from_steps([step for step in steps if step]), predictors)
