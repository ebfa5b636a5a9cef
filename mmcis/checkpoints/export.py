"""Writes a model with a single predictor as stock mmdet files."""

import os
from pathlib import Path

from mmcis.checkpoints import storage
from mmcis.checkpoints.mmdet_files import build_dataset_meta, build_inference_config
from mmcis.checkpoints.step import StepCheckpoint
from mmcis.config.serialization import format_config
from mmcis.models.families import get_family
from mmcis.utils.errors import InputError
from mmcis.utils.files import write_text


def export_to_mmdet(checkpoint: StepCheckpoint, out_dir: str | os.PathLike) -> tuple[Path, Path]:
    """Write `model.py` and `model.pth`, which load without mmcis, and return their paths."""
    config_path, weights_path = Path(out_dir, 'model.py'), Path(out_dir, 'model.pth')
    for path in (config_path, weights_path):
        if os.path.lexists(path):
            raise InputError(f'{path} exists already. Choose another --out-dir.')
    family = get_family(checkpoint.model_cfg)
    model_cfg = family.export_model_cfg(checkpoint.model_cfg, checkpoint.origin)
    classes = checkpoint.model_cfg['label_map'][0]
    if None in classes:
        raise InputError(f'{checkpoint.origin} has a removed class, which mmdet would report again.')
    state_dict = {family.export_parameter_name(name): value for name, value in checkpoint.state_dict.items()}
    config_text = format_config(
        build_inference_config(model_cfg, checkpoint.test_pipeline, classes, scope='mmdet')
    )
    # This rejects weights that do not fit, of which mmdet would only warn.
    checkpoint.build()
    meta = {'cfg': config_text, 'dataset_meta': build_dataset_meta(classes)}
    try:
        storage.save({'meta': meta, 'state_dict': state_dict}, weights_path)
        write_text(config_path, config_text)
    except OSError as error:
        raise InputError(f'Cannot write to {out_dir}: {error}') from error
    return config_path, weights_path
