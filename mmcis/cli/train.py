"""Train every step of a scenario, and evaluate each."""

import argparse

from mmcis.cli.arguments import add_launcher, add_training_options
from mmcis.config import load_config
from mmcis.utils.memory import configure_malloc, freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('config')
    parser.add_argument('--work-dir', help='the output directory (default: work_dirs/<config name>)')
    add_training_options(parser)
    add_launcher(parser)


def run_command(args: argparse.Namespace) -> None:
    cfg = load_config(args.config, args.cfg_options, args.work_dir)
    cfg.launcher, cfg.device = args.launcher, args.device or cfg.get('device')
    cfg.resume = args.resume or cfg.get('resume', False)
    cfg.amp = cfg.get('amp') or args.amp
    with freeze_gc_after_imports():
        from mmcis.engine.runner import ScenarioRunner
        from mmcis.engine.summary import format_plan
        from mmcis.utils.dist import shutdown_distributed

    if args.dry_run:
        print(format_plan(ScenarioRunner.dry_run(cfg)))
    else:
        configure_malloc()
        ScenarioRunner.from_cfg(cfg).train()
    shutdown_distributed()
