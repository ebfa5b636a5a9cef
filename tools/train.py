"""Train every step of a scenario, scoring each."""

import argparse

from mmcis import cli
from mmcis.allocator import keep_freed_memory, lasting_imports
from mmcis.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('--work-dir', help='where the run writes (default: work_dirs/<config name>)')
    parser.add_argument('--resume', action='store_true', help='carry on from the step and iteration reached')
    parser.add_argument('--amp', action='store_true', help='train in mixed precision')
    parser.add_argument(
        '--dry-run', action='store_true', help='check the data and show the plan; train nothing'
    )
    cli.add_cfg_options(parser)
    cli.add_launcher(parser)
    args = parser.parse_args()

    with cli.plain_errors():
        cfg = load_config(args.config, args.cfg_options, args.work_dir)
        cfg.launcher = args.launcher
        cfg.resume = args.resume or cfg.get('resume', False)
        cfg.amp = cfg.get('amp') or args.amp
        if args.dry_run:
            with lasting_imports():
                from mmcis.engine.plan import make_plan
                from mmcis.engine.runtime import runner_options
                from mmcis.engine.summary import describe_plan

            plan = make_plan(cfg)
            runner_options(cfg)
            print(describe_plan(plan))
        else:
            with lasting_imports():
                from mmcis.engine.ranks import leave_ranks
                from mmcis.engine.runner import ScenarioRunner

            keep_freed_memory()
            ScenarioRunner.from_cfg(cfg).train()
            leave_ranks()


if __name__ == '__main__':
    main()
