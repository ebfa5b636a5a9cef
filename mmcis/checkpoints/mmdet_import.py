"""Imports a stock mmdet checkpoint as step 0."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mmengine.logging import print_log
from torch import Tensor

from mmcis.checkpoints import mmdet_configs
from mmcis.checkpoints.class_names import find_class_names
from mmcis.checkpoints.mmdet_files import collapse_bit_depth
from mmcis.checkpoints.model_zoo import find_zoo_config
from mmcis.checkpoints.step import StepCheckpoint
from mmcis.checkpoints.validation import (
    copy_literal_tree,
    get_type_name,
    validate_model_cfg,
    validate_pipeline,
)
from mmcis.checkpoints.weights import BoundedConstruction, validate_state_dict
from mmcis.models.builder import build_detector
from mmcis.models.families import SUPPORTED_MODELS, ModelFamily, find_importers
from mmcis.utils.errors import InputError

CONFIG_HINT = (
    'Name the config that mmdet runs it with in `scenario.extend_config` or `--mmdet-config`: a file, or '
    "one of mmdet's own such as mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py."
)


def import_checkpoint(
    content: Mapping[str, Any], *, origin: str, file_name: str, config_path: str | os.PathLike | None
) -> StepCheckpoint:
    """`content` is what `storage.load` read. The result predicts what mmdet does with it."""
    weights = validate_state_dict(content.get('state_dict', content), origin)
    meta = content['meta'] if isinstance(content.get('meta'), dict) else {}
    zoo_path = None if config_path else find_zoo_config(file_name)
    path = config_path or zoo_path
    config = mmdet_configs.load_named_config(path) if path else mmdet_configs.parse_embedded_config(meta)
    if config is None:
        raise InputError(f'{origin} has no config that can be read without running it. {CONFIG_HINT}')
    try:
        mmdet_cfg = copy_literal_tree(config['model'], 'Its model')
        mmdet_type = get_type_name(mmdet_cfg)
        if importers := find_importers(mmdet_cfg):
            convert = partial(
                _convert_checkpoint,
                weights,
                meta,
                config,
                config_first=bool(config_path),
                is_zoo_file=bool(zoo_path),
            )
            # The specialized detectors reject the options that they do not implement.
            for importer in importers[:-1]:
                with suppress(InputError):
                    return replace(convert(*importer), origin=origin)
            return replace(convert(*importers[-1]), origin=origin)
    except InputError as error:
        raise InputError(f'Cannot import {origin}. {error}\n{CONFIG_HINT}') from error
    except (AttributeError, LookupError, TypeError) as error:
        raise InputError(
            f'Cannot import {origin}: the config is not of mmdet 2.x or 3.x ({error!r}). {CONFIG_HINT}'
        ) from error
    raise InputError(
        f'{origin} holds a {mmdet_type}. mmcis extends models that predict instance masks, and this one '
        f'does not. {SUPPORTED_MODELS}'
    )


def _convert_checkpoint(
    weights: Mapping[str, Tensor],
    meta: Mapping[str, Any],
    config: Mapping[str, Any],
    detector_type: str,
    family: ModelFamily,
    *,
    config_first: bool,
    is_zoo_file: bool,
) -> StepCheckpoint:
    mmdet_cfg, pipeline = mmdet_configs.get_model_and_pipeline(config, family)
    names = find_class_names(family.get_num_classes(mmdet_cfg), meta, config, config_first=config_first)
    steps = [family.select_instance_classes(mmdet_cfg, names)]
    model_cfg = family.import_model_cfg(mmdet_cfg) | {'type': detector_type, 'steps': steps}
    checkpoint = StepCheckpoint(
        validate_model_cfg(model_cfg, 'Its model'),
        _import_state_dict(weights, family),
        collapse_bit_depth(validate_pipeline(pipeline, 'Its test pipeline')),
    )
    if is_zoo_file:
        checkpoint = _drop_unused_weights(checkpoint)
    return StepCheckpoint.from_detector(checkpoint.build(), checkpoint.test_pipeline)


def _drop_unused_weights(checkpoint: StepCheckpoint) -> StepCheckpoint:
    """mmdet only warns of these, so a zoo file may have layers that its config has since lost."""
    with BoundedConstruction(checkpoint.state_dict):
        expected_names = build_detector(checkpoint.model_cfg).state_dict().keys()
    # In the backbone they indicate another model under the zoo file's name.
    unused_names = {
        name
        for name in checkpoint.state_dict.keys() - expected_names
        if 'backbone.' not in name and not name.endswith('.num_batches_tracked')
    }
    if unused_names:
        message = f'Ignoring {len(unused_names)} tensors that the model lacks, such as {min(unused_names)}.'
        print_log(message, 'current', logging.WARNING)
    state_dict = {name: value for name, value in checkpoint.state_dict.items() if name not in unused_names}
    return replace(checkpoint, state_dict=state_dict)


def _import_state_dict(weights: Mapping[str, Tensor], family: ModelFamily) -> dict[str, Tensor]:
    state_dict = {}
    for name, tensor in weights.items():
        name = name.removeprefix('module.')
        # mmdet has already swapped its moving averages into the model's weights.
        if not name.startswith(('ema_', 'data_preprocessor.')):
            state_dict[family.import_parameter_name(name)] = tensor
    return state_dict
