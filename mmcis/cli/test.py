"""Evaluate a step checkpoint, or one of mmdet's, on a config's validation set."""

import argparse
from pathlib import Path

from mmcis.cli.arguments import add_cfg_options, add_device, add_launcher, add_mmdet_config
from mmcis.config import load_config
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument(
        '--work-dir', help='the directory for results.json (default: test_<name> beside the checkpoint)'
    )
    add_mmdet_config(parser)
    add_device(parser)
    add_cfg_options(parser)
    add_launcher(parser)


def run_command(args: argparse.Namespace) -> None:
    checkpoint = Path(args.checkpoint)
    cfg = load_config(
        args.config, args.cfg_options, args.work_dir or checkpoint.parent / f'test_{checkpoint.stem}'
    )
    cfg.launcher, cfg.device = args.launcher, args.device or cfg.get('device')
    with freeze_gc_after_imports():
        from mmcis.engine.testing import evaluate_checkpoint
        from mmcis.utils.dist import shutdown_distributed

    evaluate_checkpoint(cfg, args.checkpoint, args.mmdet_config)
    shutdown_distributed()
