"""Rename or remove classes, into a new checkpoint."""

import argparse

from mmcis.cli.arguments import add_mmdet_config
from mmcis.cli.checkpoint_output import add_output_argument, check_output_path, save_checkpoint
from mmcis.utils.errors import InputError
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a step checkpoint, or one of mmdet. It is not changed.')
    parser.add_argument('--rename', nargs='+', action='extend', default=[], metavar='OLD=NEW')
    parser.add_argument('--remove', nargs='+', action='extend', default=[], metavar='CLASS')
    add_mmdet_config(parser)
    add_output_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    if not (args.rename or args.remove):
        args.parser.error('give at least one class to --rename or --remove')
    check_output_path(args.out)
    with freeze_gc_after_imports():
        from mmcis.checkpoints import read_source
        from mmcis.checkpoints.editing import edit_classes

    checkpoint = read_source(args.checkpoint, args.mmdet_config)
    rename: dict[str, str] = {}
    for argument in args.rename:
        old_name, new_name = _split_rename(argument, checkpoint.scenario.classes)
        if rename.setdefault(old_name, new_name) != new_name:
            raise InputError(f'--rename gives {old_name!r} two names, {rename[old_name]!r} and {new_name!r}.')
    save_checkpoint(edit_classes(checkpoint, rename=rename, remove=args.remove), args.out)


def _split_rename(argument: str, classes: tuple[str, ...]) -> tuple[str, str]:
    """A class name may contain '=' itself, so split after the longest one."""
    old_name = max((name for name in classes if argument.startswith(f'{name}=')), key=len, default=None)
    if old_name is None and '=' not in argument:
        raise InputError(f'--rename takes OLD=NEW, not {argument!r}.')
    old_name = old_name or argument.partition('=')[0]
    return old_name, argument[len(old_name) + 1 :]
