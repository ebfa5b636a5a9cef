"""Loads a config as the commands do. Imports no torch."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmcis.config.validation import TOP_LEVEL_KEYS, UNSUPPORTED_KEYS, make_unread_key_error
from mmcis.utils.config_tree import to_builtin
from mmcis.utils.errors import InputError

MODEL_CFG_KEYS = ('train_cfg', 'test_cfg')


def load_config(
    path: str | os.PathLike,
    cfg_options: Mapping[str, Any] | None = None,
    work_dir: str | os.PathLike | None = None,
) -> Config:
    """Read a config and apply `--cfg-options`.

    `path` may be `mmcis::<method>/<name>.py`, or, as in mim, the file name of a shipped config.
    """
    path = os.fspath(path)
    if path.startswith('mmcis::'):
        path = str(get_shipped_config_dir() / path.removeprefix('mmcis::'))
    elif not os.path.lexists(path):
        path = next(
            (str(file) for file in get_shipped_config_dir().glob('[!_]*/*.py') if file.name == path), path
        )
    if not os.path.isfile(path):
        raise InputError(f'There is no config file {path}.')
    try:
        cfg = Config.fromfile(path)
    except (SyntaxError, OSError, KeyError, TypeError, NameError, ImportError, AttributeError) as error:
        raise InputError(f'Cannot load the config {path}: {error}') from error
    cfg = apply_cfg_options(cfg, cfg_options)
    cfg.work_dir = os.fspath(work_dir or str(cfg.get('work_dir') or Path('work_dirs', Path(path).stem)))
    return cfg


def copy_config(cfg: Config, values: Mapping[str, Any] | None = None) -> Config:
    """Return a copy of `cfg`, or of `values` as a config from the same files."""
    values = cfg.to_dict() if values is None else values
    return Config(to_builtin(values), cfg_text=cfg.text, filename=cfg.filename)


def apply_cfg_options(cfg: Config, cfg_options: Mapping[str, Any] | None) -> Config:
    """Return a copy of `cfg` with the dotted keys of `cfg_options` overridden."""
    cfg, cfg_options = copy_config(cfg), cfg_options or {}
    for key in cfg_options:
        # A helper variable is rejected too: the file has already used its value.
        if (top_level_key := key.partition('.')[0]) not in (*TOP_LEVEL_KEYS, *UNSUPPORTED_KEYS):
            raise make_unread_key_error(top_level_key)
    # These must reach a model whose other settings come from a checkpoint.
    model_overrides = {
        key.replace('model', 'model_overrides', 1): value
        for key, value in cfg_options.items()
        if key.startswith(tuple(f'model.{name}' for name in MODEL_CFG_KEYS))
    }
    try:
        cfg.merge_from_dict({**cfg_options, **model_overrides})
        import_modules_from_strings(**{'imports': None, **(cfg.get('custom_imports') or {})})
    except (ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f'Cannot apply --cfg-options: {error}') from error
    return copy_config(cfg)


def get_shipped_config_dir() -> Path:
    package = Path(__file__).parents[1]
    return package / '.mim/configs' if (package / '.mim').is_dir() else package.parent / 'configs'
