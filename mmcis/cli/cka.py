"""Linear CKA between two step checkpoints' features, for each class of the validation set."""

import argparse

from mmcis.cli.arguments import add_cfg_options, add_checkpoint_pair
from mmcis.config import load_config
from mmcis.evaluation.tables import format_rows
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    add_checkpoint_pair(parser)
    add_cfg_options(parser)


def run_command(args: argparse.Namespace) -> None:
    cfg = load_config(args.config, args.cfg_options)
    with freeze_gc_after_imports():
        from mmcis.analysis.cka import compute_class_cka

    values = compute_class_cka(cfg, args.earlier, args.later)
    print(format_rows(['class', 'CKA'], [[name, f'{value:.3f}'] for name, value in values.items()]))
