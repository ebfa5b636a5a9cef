"""Write a model with a single branch and head as a stock mmdet config and checkpoint."""

import argparse

from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help='a step checkpoint')
    parser.add_argument(
        '--out-dir', default='exported', help='for model.py and model.pth (default: %(default)s)'
    )


def run_command(args: argparse.Namespace) -> None:
    with freeze_gc_after_imports():
        from mmcis.checkpoints import StepCheckpoint
        from mmcis.checkpoints.export import export_to_mmdet

    config, weights = export_to_mmdet(StepCheckpoint.load(args.checkpoint), args.out_dir)
    print(f'Written to {config} and {weights}')
