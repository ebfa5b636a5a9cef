"""Head averaging, which trades new classes for old ones after training."""

from mmcis.checkpoints.step import StepCheckpoint
from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.detectors.capabilities import SharedTwoStageHead, require_capability
from mmcis.utils.errors import InputError


def check_weight(weight: float) -> float:
    if not (isinstance(weight, int | float) and 0 <= weight <= 1):
        raise InputError(f"The earlier head's weight must be between 0 and 1, not {weight!r}.")
    return weight


def average_heads(earlier: StepCheckpoint, later: StepCheckpoint, weight: float) -> StepCheckpoint:
    """Return `later` with `weight` of the head of `earlier` mixed in. The rows of newer classes are kept."""
    detector = build_later_detector(earlier, later)
    detector.average_head(earlier.state_dict, check_weight(weight))
    return StepCheckpoint.from_detector(detector, later.test_pipeline, later.train_seconds)


def build_later_detector(earlier: StepCheckpoint, later: StepCheckpoint) -> BaseIncrementalDetector:
    """Return the model of `later`, having checked that it continues `earlier` and shares its head."""
    if earlier.step >= later.step or later.scenario.get_prefix(earlier.step) != earlier.scenario:
        raise InputError(
            f'The first checkpoint (step {earlier.step}) must be an earlier step of the scenario of the '
            f'second (step {later.step}), with the same classes in the same order.'
        )
    detector = require_capability(later.build(), SharedTwoStageHead, 'Comparing or averaging two steps')
    for name, tensor in earlier.state_dict.items():
        if name not in later.state_dict or later.state_dict[name].shape[1:] != tensor.shape[1:]:
            raise InputError(f'The two checkpoints hold different architectures: they differ at {name}.')
    return detector
