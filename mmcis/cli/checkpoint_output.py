"""The `--out` option of the commands that write one new checkpoint."""

from __future__ import annotations

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING

from mmcis.utils.errors import InputError

if TYPE_CHECKING:
    from mmcis.checkpoints import StepCheckpoint


def add_output_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--out', type=Path, required=True, help='the new .pth file, which must not exist')


def check_output_path(path: Path) -> None:
    if path.suffix == '.py' or not path.name:
        raise InputError(f'--out={path} must name a .pth file. Its config is written beside it.')
    for output_path in (path, path.with_suffix('.py')):
        if os.path.lexists(output_path.expanduser()):
            raise InputError(f'{output_path} exists already. Choose another --out.')


def save_checkpoint(checkpoint: StepCheckpoint, path: Path) -> None:
    # Loading the model took seconds, in which another command may have written the file.
    check_output_path(path)
    try:
        checkpoint.save(path.expanduser())
    except OSError as error:
        raise InputError(f'Cannot write --out={path}: {error}') from error
    print(f'Wrote {path}, with {len(checkpoint.scenario.classes)} classes.')
