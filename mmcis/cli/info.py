"""Print a checkpoint's classes, steps, base and size."""

import argparse

from mmcis.checkpoints.summary import format_summary
from mmcis.cli.arguments import add_mmdet_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a step checkpoint, or one of mmdet')
    add_mmdet_config(parser)


def run_command(args: argparse.Namespace) -> None:
    print(format_summary(args.checkpoint, args.mmdet_config))
