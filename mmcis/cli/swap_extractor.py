"""Mask AP50 of a later step's head over an earlier step's feature extractor, and over its own."""

import argparse

from mmcis.cli.arguments import add_cfg_options, add_checkpoint_pair
from mmcis.config import load_config
from mmcis.evaluation.tables import format_percent, format_rows
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    add_checkpoint_pair(parser)
    add_cfg_options(parser)


def run_command(args: argparse.Namespace) -> None:
    cfg = load_config(args.config, args.cfg_options)
    with freeze_gc_after_imports():
        from mmcis.analysis.swap import swap_extractor

    records = swap_extractor(cfg, args.earlier, args.later)
    for title, key in (('class', 'per_class_50'), ('group', 'segm_mAP_50')):
        columns = [record[key] for record in records.values()]
        rows = [[name, *(format_percent(column[name]) for column in columns)] for name in columns[0]]
        print(f'\nMask AP50 (%)\n{format_rows([title, *records], rows)}')
