"""Joins two extensions of one base model."""

from dataclasses import replace

from mmcis.checkpoints.step import StepCheckpoint
from mmcis.models.detectors.retain_merging import merge_detectors
from mmcis.utils.config_tree import iter_differences, to_json_value
from mmcis.utils.errors import InputError


def merge_checkpoints(first: StepCheckpoint, second: StepCheckpoint) -> StepCheckpoint:
    """Return `first`, followed by the steps that only `second` has."""
    detectors = first.build(), second.build()
    try:
        detector = merge_detectors(*detectors)
        if differences := list(
            iter_differences(*(to_json_value(checkpoint.test_pipeline) for checkpoint in (first, second)))
        ):
            raise InputError(f'They load or resize images differently: {differences[0]}.')
    except InputError as error:
        raise InputError(f'Cannot merge {first.origin} and {second.origin}. {error}') from error
    merged = StepCheckpoint.from_detector(detector, first.test_pipeline)
    return replace(merged, score_thrs=second.score_thrs | first.score_thrs)
