"""Applies a config's model settings to a checkpoint, whose architecture stays as it is."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from mmengine.config import Config

from mmcis.checkpoints.step import StepCheckpoint
from mmcis.config.loading import MODEL_CFG_KEYS
from mmcis.models.families import INIT_KEYS, get_base_family, get_base_type, get_family
from mmcis.utils.config_tree import remove_keys, to_builtin, to_json_value
from mmcis.utils.errors import InputError


def apply_model_overrides(checkpoint: StepCheckpoint, cfg: Mapping[str, Any]) -> StepCheckpoint:
    """Return `checkpoint` with the `train_cfg` and `test_cfg` of `cfg`, if meant for its architecture."""
    model_cfg, saved_cfg = to_builtin(cfg.get('model') or {}), checkpoint.remove_init_cfg().model_cfg
    matching_types = None, saved_cfg['type'], get_base_type(saved_cfg)
    if get_base_family(saved_cfg).has_configs and model_cfg.get('type') not in matching_types:
        family = get_family(saved_cfg)
        raise InputError(
            f'{checkpoint.origin} holds {get_base_family(saved_cfg).display_name}, but the config is for '
            f'{get_family(model_cfg).display_name}. Use the config of one of: {", ".join(family.methods)}.'
        )
    architecture = {key: value for key, value in model_cfg.items() if key not in ('type', *MODEL_CFG_KEYS)}
    saved_architecture = {key: saved_cfg.get(key) for key in architecture}
    is_same = to_json_value(remove_keys(architecture, INIT_KEYS)) == to_json_value(saved_architecture)
    settings = model_cfg if is_same else to_builtin(cfg.get('model_overrides') or {})
    family = get_base_family(saved_cfg)
    family.check_settings(settings)
    merged = Config(saved_cfg)
    merged.merge_from_dict({key: settings[key] for key in MODEL_CFG_KEYS if settings.get(key)})
    # An expert may start from pretrained weights that the user names, never from those that a file names.
    merged.merge_from_dict(family.get_pretrained_cfg(model_cfg))
    return replace(checkpoint, model_cfg=to_builtin(merged.to_dict()))
