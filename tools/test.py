"""Score a step checkpoint on a config's validation set."""

import argparse
from pathlib import Path

from mmcis import cli
from mmcis.allocator import lasting_imports
from mmcis.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    parser.add_argument('checkpoint')
    parser.add_argument(
        '--work-dir', help='where results.json goes (default: test_<name> beside the checkpoint)'
    )
    cli.add_cfg_options(parser)
    cli.add_launcher(parser)
    args = parser.parse_args()

    with cli.plain_errors():
        checkpoint = Path(args.checkpoint)
        cfg = load_config(
            args.config, args.cfg_options, args.work_dir or checkpoint.parent / f'test_{checkpoint.stem}'
        )
        cfg.launcher = args.launcher
        with lasting_imports():
            from mmcis.engine.ranks import leave_ranks
            from mmcis.engine.testing import score_checkpoint

        score_checkpoint(cfg, checkpoint)
        leave_ranks()


if __name__ == '__main__':
    main()
