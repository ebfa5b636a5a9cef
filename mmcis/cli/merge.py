"""Join extensions of one base model into one checkpoint."""

import argparse
from functools import reduce

from mmcis.cli.checkpoint_output import add_output_argument, check_output_path, save_checkpoint
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('first', help='a step checkpoint, whose classes keep their labels')
    parser.add_argument('others', nargs='+', metavar='other', help='another extension of the same base model')
    add_output_argument(parser)


def run_command(args: argparse.Namespace) -> None:
    check_output_path(args.out)
    with freeze_gc_after_imports():
        from mmcis.checkpoints import read_source
        from mmcis.checkpoints.merging import merge_checkpoints

    save_checkpoint(reduce(merge_checkpoints, map(read_source, [args.first, *args.others])), args.out)
