"""What a method may need from a detector. Hooks and analyses ask for these, and name no detector type."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from mmcis.models.families import get_family
from mmcis.utils.errors import InputError


@runtime_checkable
class GrowableHead(Protocol):
    def add_classes(self, names: Sequence[str]) -> None:
        """Begin a step by adding outputs to the last head. The old classes' outputs do not change."""


@runtime_checkable
class SharedTwoStageHead(Protocol):
    """One RPN and RoI head serve all steps, over one feature extractor or several."""

    def freeze_trunk(self) -> None:
        """Stop training the part of the backbone that branches and teachers share."""

    def add_branch(self) -> None:
        """Keep a frozen copy of the feature extractor for the classes that it has learned."""

    def average_head(self, earlier_weights: Mapping[str, Tensor], weight: float) -> None:
        """Mix into the head `weight` of the head in an earlier step's state dict."""

    def use_extractor(self, weights: Mapping[str, Tensor]) -> None:
        """Predict all classes from the latest feature extractor in the state dict `weights`."""

    def pool_bbox_feats(self, inputs: Tensor, bboxes: list[Tensor]) -> Tensor:
        """Return the RoIAlign features of each image's boxes, from the latest feature extractor."""


@runtime_checkable
class HeadPerStep(Protocol):
    def add_head(self, names: Sequence[str], *, source: Any = None, train_old_heads: bool = False) -> None:
        """Begin a step by adding a head, as a copy of the only head of the detector `source` if given."""


def require_capability(detector: Any, capability: type, consumer: str) -> Any:
    """Return `detector`, or raise an `InputError` that names `consumer` and the methods that would work."""
    if isinstance(detector, capability):
        return detector
    family = get_family(detector.get_model_cfg())
    raise InputError(
        f'{consumer} does not work on {family.display_name}. '
        f'The methods for it are: {", ".join(family.methods)}.'
    )
