"""Score a range of head-averaging weights, and plot the trade-off between old and new classes."""

import argparse

from mmcis import cli
from mmcis.allocator import lasting_imports
from mmcis.config import load_config


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    cli.add_checkpoint_pair(parser)
    parser.add_argument(
        '--weights', type=float, nargs='+', default=[0, 0.25, 0.5, 0.75], help="of the earlier step's head"
    )
    parser.add_argument(
        '--work-dir', help="for the scores and the plot (default: the later checkpoint's folder)"
    )
    cli.add_cfg_options(parser)
    args = parser.parse_args()

    with cli.plain_errors():
        cfg = load_config(args.config, args.cfg_options, args.work_dir or args.later.parent)
        with lasting_imports():
            from mmcis.analysis.sweep import sweep_averaging

        print(sweep_averaging(cfg, args.earlier, args.later, args.weights))
        print(f'Wrote averaging.json and averaging.png in {cfg.work_dir}')


if __name__ == '__main__':
    main()
