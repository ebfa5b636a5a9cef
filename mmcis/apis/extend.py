"""Adds classes to a model without a config: one is derived from the checkpoint and the data."""

import filecmp
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmcis.checkpoints import StepCheckpoint, read_source
from mmcis.checkpoints.migration import migrate_config
from mmcis.checkpoints.source import is_url
from mmcis.config.loading import MODEL_CFG_KEYS, apply_cfg_options, load_config
from mmcis.datasets.bit_depth import set_bit_depth
from mmcis.datasets.dataset_cfgs import build_train_val_cfgs
from mmcis.datasets.loading import read_annotations
from mmcis.engine.plan import Plan, count_images
from mmcis.engine.runner import ScenarioRunner
from mmcis.engine.work_dir import WorkDir
from mmcis.models.families import get_base_family, get_base_type, get_family
from mmcis.structures.annotations import Annotations
from mmcis.structures.scenario import parse_scenario
from mmcis.utils.config_tree import iter_differences, remove_keys, to_json_value
from mmcis.utils.errors import InputError
from mmcis.utils.output_directory import STATE_DIRECTORY

CONFIG_NAME = 'extend_config.py'

EPOCHS, ITERS_PER_CLASS, MIN_ITERS, MAX_WARMUP_ITERS = 4, 150, 400, 500
#: The dataset size, in iterations, and the neck width for which `configs/_base_/extend/` is written.
REFERENCE_ITERS, REFERENCE_WIDTH = 600, 64
#: The neck width of mmdet's full-size models, and the learning rate of its AdamW configs for them.
FULL_WIDTH, FULL_WIDTH_LR = 256, 1e-4

PathLike = str | os.PathLike


def extension_config(
    checkpoint: PathLike,
    annotations: PathLike,
    images: PathLike | None = None,
    *,
    include: Sequence[Sequence[PathLike]] | None = None,
    val_annotations: PathLike | None = None,
    val_images: PathLike | None = None,
    holdout: float | None = None,
    allow_val_overlap: bool = False,
    crowds: str = 'auto',
    bit_depth: int | None = None,
    update: Sequence[str] | None = None,
    method: str | None = None,
    encoder: str | None = None,
    overlaps: Sequence[Sequence[str]] | None = None,
    flip: bool = False,
    mmdet_config: PathLike | None = None,
    work_dir: PathLike | None = None,
    resume: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> Config:
    """Return a config that adds the new classes of `annotations` to `checkpoint`.

    Args:
        images: by default, found from `annotations`, which is a file, a directory or a zip.
        include: further annotations, each as (annotations,) or (annotations, images).
        val_images: by default, `images`.
        holdout: the fraction of the images to validate on if there are no `val_annotations`. 0 is none.
            The default is the export's own validation split, or else 0.2.
        allow_val_overlap: whether validation images may also be training images.
        crowds: how to read `iscrowd: 1`: 'auto', 'objects' or 'regions'.
        bit_depth: the significant bits of 16-bit images. By default, the checkpoint's or the data's.
        update: classes of `checkpoint` to improve with their labels in `annotations`.
        method: the name of a shipped method. By default, the best for the architecture.
        encoder: for `retain`, the weights of DINOv2 as a file or `hf://<repository>`, or 'none'.
        overlaps: for `retain`, pairs of classes that may label the same object.
        flip: whether to mirror training images, which is wrong for classes such as "left door".
        resume: continue the run in `work_dir`, with the settings that it started with as the defaults.
    """
    cfg_options = cfg_options or {}
    _check_cfg_options(cfg_options)
    source = read_source(checkpoint, mmdet_config)
    default_work_dir = Path('work_dirs', f'{Path(_resolve_path(annotations)).stem}_step_{source.step + 1}')
    work_dir = os.path.abspath(work_dir or str(cfg_options.get('work_dir') or default_work_dir))
    resume = resume or bool(cfg_options.get('resume'))

    train, val = build_train_val_cfgs(
        annotations,
        images,
        include=include,
        val_annotations=val_annotations,
        val_images=val_images,
        holdout=holdout,
        allow_val_overlap=allow_val_overlap,
        crowds=crowds,
    )
    # The plan compares the checkpoint's bit depth with the data's, unless the user gives one.
    val['pipeline'] = set_bit_depth(remove_keys(source.test_pipeline, ['bit_depth']), bit_depth)
    load_image, *resize_transforms, pack_inputs = val['pipeline']
    load_masks = {'type': 'LoadAnnotations', 'with_bbox': True, 'with_mask': True}
    flips = [{'type': 'RandomFlip', 'prob': 0.5}] if flip else []
    train['pipeline'] = [load_image, load_masks, *resize_transforms, *flips, pack_inputs]

    stored_cfg = _load_stored_config(WorkDir(work_dir), source, method) if resume else None
    cfg = stored_cfg or _load_defaults(source, method)
    cfg = Config(cfg.to_dict())
    cfg.model = {**cfg.get('model', {}), 'type': get_base_type(source.model_cfg)}
    cfg.scenario = {**cfg.get('scenario', {}), 'extend': _resolve_path(checkpoint)}
    if update:
        cfg.scenario['update'] = list(update)
    if mmdet_config:
        cfg.scenario.extend_config = _resolve_path(mmdet_config)
    cfg.train_dataloader.dataset, cfg.val_dataloader.dataset = train, val
    if allow_val_overlap:
        cfg.allow_val_overlap = True
    if encoder or overlaps:
        if (method or get_family(source.model_cfg).methods[0]) != 'retain':
            raise InputError('--encoder and --overlap need --method retain.')
        cfg.method.growth.update(_get_retain_options(encoder, overlaps))

    # The schedule depends on the data, and --cfg-options may change either.
    data_cfg = apply_cfg_options(cfg, cfg_options)
    train_annotations = read_annotations(data_cfg.train_dataloader.dataset)
    if val_annotations and images and not val_images:
        _check_val_directory(train_annotations, data_cfg, Path(_resolve_path(val_annotations)).parent)
    if stored_cfg is None:
        _scale_schedule(cfg, source, train_annotations, data_cfg.scenario.get('update'))
    cfg = apply_cfg_options(cfg, cfg_options)
    cfg.work_dir, cfg.resume = work_dir, resume
    return cfg


def extend(cfg: Config) -> Path:
    """Train as `cfg` specifies, store it in the work directory, and return the new model's path."""
    runner = ScenarioRunner.from_cfg(cfg, config_name=CONFIG_NAME)
    runner.train()
    return runner.work_directory.get_step_checkpoint_path(len(runner.scenario) - 1)


def plan_extension(cfg: Config) -> Plan:
    """Run every check of `extend(cfg)` and return its plan, without training or writing."""
    return ScenarioRunner.dry_run(cfg, config_name=CONFIG_NAME)


def _check_cfg_options(cfg_options: Mapping[str, Any]) -> None:
    for key in cfg_options:
        section, _, subkey = key.partition('.')
        if section == 'model' and subkey.partition('.')[0] not in MODEL_CFG_KEYS:
            raise InputError(f'The architecture comes from the checkpoint, so `{key}` cannot be set.')


def _get_methods(source: StepCheckpoint) -> list[str]:
    """List the methods that fit both the model and the detector that it wraps, the default first."""
    base_methods = get_base_family(source.model_cfg).methods
    return [name for name in get_family(source.model_cfg).methods if name in base_methods]


def _load_defaults(source: StepCheckpoint, method: str | None) -> Config:
    family = get_family(source.model_cfg)
    methods = _get_methods(source)
    method = method or methods[0]
    if method not in methods:
        raise InputError(
            f'{source.origin} holds {family.display_name}, so --method can be {", ".join(methods)}; '
            f'not {method!r}.'
        )
    return load_config(f'mmcis::_base_/extend/{get_base_family(source.model_cfg).name}/{method}.py')


def _load_stored_config(work_directory: WorkDir, source: StepCheckpoint, method: str | None) -> Config | None:
    """Load the config of an interrupted run, whose defaults may differ from this version's."""
    paths = [work_directory.path / STATE_DIRECTORY / CONFIG_NAME, work_directory.path / CONFIG_NAME]
    path = next(filter(Path.is_file, paths), None)
    if path is None or not work_directory.has_progress() or work_directory.read_identity() is None:
        return None
    cfg = load_config(path)
    if method is not None:
        # The config stores hooks, not a method's name.
        stored_hooks = to_json_value(migrate_config(cfg.to_dict()).get('method'))
        distances = {
            name: len(
                list(iter_differences(stored_hooks, to_json_value(_load_defaults(source, name).method)))
            )
            for name in (*_get_methods(source), method)
        }
        if distances[method] > min(distances.values()):
            # The run's own comparison reports the difference, unless --cfg-options account for it.
            cfg.method = _load_defaults(source, method).method
    return cfg


def _get_retain_options(encoder: str | None, overlaps: Sequence[Sequence[str]] | None) -> dict[str, Any]:
    options: dict[str, Any] = {'overlaps': list(map(list, overlaps))} if overlaps else {}
    if encoder and encoder != 'dinov2':
        options['encoder'] = None if encoder == 'none' else _resolve_path(encoder)
    return options


def _resolve_path(source: PathLike) -> str:
    """Make a local path absolute, so that the stored config works from any directory."""
    name = str(source)
    return (
        name
        if is_url(name) or name.startswith(('mmdet::', 'hf://'))
        else os.path.abspath(os.path.expanduser(name))
    )


def _check_val_directory(train: Annotations, cfg: Config, val_file_directory: Path) -> None:
    """Without --val-images, reject file names that may refer to images outside the training directory."""
    train_paths = set() if cfg.get('allow_val_overlap') else {image.path for image in train.images}
    val = read_annotations(cfg.val_dataloader.dataset)
    for image in val.images:
        other_path = val_file_directory / image.file_name
        if (
            other_path.is_file()
            and os.path.isfile(image.path)
            and not filecmp.cmp(other_path, image.path, shallow=False)
        ):
            cause = f'could be {image.path} or {other_path}'
        elif image.path in train_paths:
            cause = f'would be the training image {image.path}. If that is intended, pass --allow-val-overlap'
        else:
            continue
        raise InputError(
            f'The validation set {val.source} needs --val-images, the directory of its images: without it, '
            f'{image.file_name} {cause}.'
        )


def _scale_schedule(cfg: Config, source: StepCheckpoint, train: Annotations, update: Any) -> None:
    """Scale each phase's iterations to the data, and its learning rate to the model's width."""
    new_classes = parse_scenario({'update': update}, train.classes, source.scenario).steps[-1]
    num_images = count_images(train, new_classes)
    iters = max(
        math.ceil(EPOCHS * num_images / cfg.schedule.batch_size),
        ITERS_PER_CLASS * len(new_classes),
        MIN_ITERS,
    )
    # Adam moves every weight by about the learning rate, so a wider layer's output moves further.
    width = get_family(source.model_cfg).get_neck_width(source.model_cfg) or FULL_WIDTH
    width = min(max(width, REFERENCE_WIDTH), FULL_WIDTH)
    exponent = math.log(width / REFERENCE_WIDTH, FULL_WIDTH / REFERENCE_WIDTH)
    for phase in cfg.schedule.values():
        # A phase whose `iters` is a formula already follows the data.
        if isinstance(phase, dict) and not isinstance(phase['iters'], dict):
            phase['iters'] = round(iters * phase['iters'] / REFERENCE_ITERS)
            phase['lr'] *= min(FULL_WIDTH_LR / phase['lr'], 1) ** exponent
            phase['warmup']['iters'] = min(phase['iters'] // 10, MAX_WARMUP_ITERS)
