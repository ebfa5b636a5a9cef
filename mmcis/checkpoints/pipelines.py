"""Keeps images at the size that a checkpoint was trained for."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmcis.checkpoints.validation import GEOMETRY, get_type_name

Pipeline = Sequence[Mapping[str, Any]]

_RESIZE_TYPES = (*GEOMETRY, 'RandomResize', 'RandomChoiceResize')


def get_resize_transforms(pipeline: Pipeline) -> list[dict[str, Any]]:
    """Return the transforms that determine the size of the input image."""
    return [
        {**transform, 'type': get_type_name(transform)}
        for transform in pipeline
        if get_type_name(transform) in _RESIZE_TYPES
    ]


def replace_resize_transforms(pipeline: Pipeline, transforms: Pipeline) -> list[Mapping[str, Any]]:
    """Return `pipeline` with `transforms` at its first resize, or else before its last transform."""
    is_resize = [get_type_name(transform) in _RESIZE_TYPES for transform in pipeline]
    index = is_resize.index(True) if any(is_resize) else len(pipeline) - 1
    others = [transform for transform, replaced in zip(pipeline, is_resize, strict=True) if not replaced]
    return [*others[:index], *transforms, *others[index:]]
