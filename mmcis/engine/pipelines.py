"""Gives a config's pipelines the image scale and bit depth that a checkpoint was trained with."""

import logging

from mmengine.config import Config
from mmengine.logging import print_log

from mmcis.checkpoints import StepCheckpoint
from mmcis.checkpoints.pipelines import get_resize_transforms, replace_resize_transforms
from mmcis.config.loading import copy_config
from mmcis.datasets.bit_depth import get_bit_depth, set_bit_depth
from mmcis.utils.config_tree import to_builtin, to_json_value
from mmcis.utils.errors import InputError

#: Data with this many fewer bits than the checkpoint's is still at a quarter of the full brightness.
MAX_UNUSED_BITS = 2


def apply_checkpoint_scale(cfg: Config, checkpoint: StepCheckpoint) -> Config:
    """Return `cfg` with `checkpoint`'s resize transforms, if `cfg` extends a checkpoint.

    A config's scale is mostly inherited, and at another scale the old classes lose accuracy.
    """
    if not (cfg.get('scenario') or {}).get('extend') or not cfg.get('keep_checkpoint_scale', True):
        return cfg
    transforms = get_resize_transforms(checkpoint.test_pipeline)
    val_transforms = get_resize_transforms(cfg.val_dataloader.dataset.get('pipeline', []))
    if to_json_value(val_transforms) == to_json_value(transforms):
        return cfg
    cfg = copy_config(cfg)
    for dataset in (cfg.train_dataloader.dataset, cfg.val_dataloader.dataset):
        dataset.pipeline = replace_resize_transforms(to_builtin(dataset.get('pipeline', [])), transforms)
    print_log(
        f"Images are resized as the checkpoint was trained, by {transforms}, and not by the config's "
        'pipelines. To use those unchanged, set `keep_checkpoint_scale = False`.',
        'current',
        logging.WARNING,
    )
    return cfg


def apply_bit_depth(cfg: Config, source: StepCheckpoint | None, data_bit_depth: int | None) -> Config:
    """Return `cfg` with one `bit_depth` in both pipelines: its own, else `source`'s, else the data's."""
    cfg = copy_config(cfg)
    datasets = (cfg.train_dataloader.dataset, cfg.val_dataloader.dataset)
    configured = {get_bit_depth(dataset.pipeline) for dataset in datasets} - {None}
    if len(configured) > 1:
        raise InputError(
            f'The training and validation pipelines need one `bit_depth`, but have {configured}.'
        )
    stored = get_bit_depth(source.test_pipeline) if source else None
    if not configured and stored and data_bit_depth and not 0 <= stored - data_bit_depth <= MAX_UNUSED_BITS:
        effect = 'clipped' if data_bit_depth > stored else 'nearly black'
        raise InputError(
            f'The checkpoint scales images with bit_depth={stored}, but the training images use '
            f'{data_bit_depth} bits, so they would be {effect}. '
            "Convert them, or choose the value for all classes: --bit-depth, or `bit_depth` in a pipeline's "
            'LoadImageFromFile.'
        )
    bit_depth = next(iter(configured), stored or data_bit_depth)
    if source and bit_depth != stored:
        print_log(
            f'The extended model scales images of over 8 bits with bit_depth={bit_depth}, for its old '
            f'classes too. The checkpoint has bit_depth={stored}. 8-bit images are unaffected.',
            'current',
            logging.WARNING,
        )
    for dataset in datasets:
        dataset.pipeline = set_bit_depth(to_builtin(dataset.pipeline), bit_depth)
    return cfg
