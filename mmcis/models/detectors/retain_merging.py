"""Joins the adapters of two detectors that have the same frozen base."""

from torch import nn

from mmcis.models.detectors.base import BaseIncrementalDetector
from mmcis.models.detectors.retain import RetainDetector
from mmcis.models.families import INIT_KEYS, LABEL_KEYS
from mmcis.models.layers.tensor_ops import are_weights_equal
from mmcis.structures.class_names import find_similar_names
from mmcis.structures.label_map import LabelMap
from mmcis.structures.scenario import Scenario
from mmcis.utils.config_tree import iter_differences, remove_keys, to_json_value
from mmcis.utils.errors import InputError


def merge_detectors(first: BaseIncrementalDetector, second: BaseIncrementalDetector) -> RetainDetector:
    """Return `first` with the adapters that only `second` has. It reuses the modules of both."""
    merged, other = RetainDetector.wrap(first), RetainDetector.wrap(second)
    _check_same_base(merged.base, other.base)
    num_base_predictors = len(merged.base.label_map.predictors)
    shared_pairs = {index: index for index in range(num_base_predictors)}
    added_inds = []
    for index, adapter in enumerate(other.adapters):
        matches = [match for match, own in enumerate(merged.adapters) if _has_same_weights(own, adapter)]
        if matches:
            shared_pairs[num_base_predictors + index] = num_base_predictors + matches[0]
        else:
            added_inds.append(index)
    if not added_inds:
        raise InputError('The second adds nothing to the first.')
    label_map = _merge_label_maps(merged.label_map, other.label_map, shared_pairs)

    for index in added_inds:
        adapter, adapter_cfg = other.adapters[index], other.adapter_cfgs[index]
        if adapter_cfg.get('use_encoder'):
            _share_encoder(merged, other)
            # The adapter keeps the token resolution that it was trained at.
            scale = adapter.request.encoder_scale or other.encoder.scale
            encoder_scale = None if scale == merged.encoder.scale else scale
            adapter.request = adapter.request._replace(encoder_scale=encoder_scale)
            adapter_cfg = remove_keys(adapter_cfg, ['encoder_scale']) | (
                {'encoder_scale': scale} if encoder_scale else {}
            )
        merged.adapters.append(adapter)
        merged.adapter_cfgs.append(adapter_cfg)
    merged.add_overlaps(other.overlaps)
    merged.label_map = label_map
    return merged


def _share_encoder(merged: RetainDetector, other: RetainDetector) -> None:
    if merged.encoder is None:
        merged.encoder, merged.encoder_cfg = other.encoder, other.encoder_cfg
    cfgs = [remove_keys(detector.encoder_cfg, ['scale']) for detector in (merged, other)]
    if cfgs[0] != cfgs[1] or not _has_same_weights(merged.encoder, other.encoder):
        raise InputError(
            'Their encoders differ, and a model has only one. Extend both with the same --encoder.'
        )


def _has_same_weights(first: nn.Module, second: nn.Module) -> bool:
    return are_weights_equal(first.state_dict(), second.state_dict())


def _check_same_base(first: BaseIncrementalDetector, second: BaseIncrementalDetector) -> None:
    if not _has_same_weights(first, second):
        raise InputError(
            'Their base models have different weights. Only models that `retain` or `independent` '
            'made from the same checkpoint can be merged.'
        )
    # How a base would train does not matter, since it is frozen.
    cfgs = [
        remove_keys(base.get_model_cfg(), (*LABEL_KEYS, *INIT_KEYS, 'train_cfg')) for base in (first, second)
    ]
    if difference := next(iter_differences(*map(to_json_value, cfgs)), None):
        raise InputError(f'Their base models have different settings: {difference}.')


def _merge_label_maps(first: LabelMap, second: LabelMap, shared_pairs: dict[int, int]) -> LabelMap:
    """`shared_pairs` maps each predictor of `second` that `first` has too to its index there."""
    shared_names = set()
    for second_index, first_index in shared_pairs.items():
        for name, other_name in zip(
            first.predictors[first_index], second.predictors[second_index], strict=True
        ):
            if name != other_name:
                raise InputError(
                    f'A class that they have in common is {_describe_class(name)} in the first and '
                    f'{_describe_class(other_name)} in the second. Make the same `mmcis edit` in both.'
                )
            shared_names.add(name)
    # An update of a shared class is no clash: the merged model has both updates.
    added_steps = [[name for name in step if name not in shared_names] for step in second.scenario.steps]
    added_names = [name for step in added_steps for name in step]
    clashes = [repr(name) for name in added_names if name in first.scenario.classes]
    clashes += [
        f'{name!r} (as {other!r})' for name, other in find_similar_names(first.scenario.classes, added_names)
    ]
    if clashes:
        raise InputError(
            f'Both add {", ".join(clashes)}. Use `mmcis edit` to --rename or --remove it in one of them.'
        )
    predictors = [outputs for index, outputs in enumerate(second.predictors) if index not in shared_pairs]
    scenario = Scenario.from_steps([*first.scenario.steps, *([step for step in added_steps if step] or [[]])])
    return LabelMap(scenario, (*first.predictors, *predictors))


def _describe_class(name: str | None) -> str:
    return 'removed' if name is None else repr(name)
