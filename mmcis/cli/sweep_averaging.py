"""Evaluate a range of head-averaging weights, and plot the trade-off between old and new classes."""

import argparse

from mmcis.cli.arguments import add_cfg_options, add_checkpoint_pair
from mmcis.config import load_config
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    add_checkpoint_pair(parser)
    parser.add_argument(
        '--weights', type=float, nargs='+', default=[0, 0.25, 0.5, 0.75], help="of the earlier step's head"
    )
    parser.add_argument(
        '--work-dir', help="for the metrics and the plot (default: the later checkpoint's directory)"
    )
    add_cfg_options(parser)


def run_command(args: argparse.Namespace) -> None:
    cfg = load_config(args.config, args.cfg_options, args.work_dir or args.later.parent)
    with freeze_gc_after_imports():
        from mmcis.analysis.sweep import sweep_averaging

    print(sweep_averaging(cfg, args.earlier, args.later, args.weights))
    print(f'Wrote averaging.json and averaging.png in {cfg.work_dir}')
