"""Write a model with a single branch and head as a stock mmdet config and checkpoint."""

import argparse

from mmcis import cli
from mmcis.allocator import lasting_imports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('checkpoint', help='a step checkpoint')
    parser.add_argument(
        '--out-dir', default='exported', help='for model.py and model.pth (default: %(default)s)'
    )
    args = parser.parse_args()

    with cli.plain_errors():
        with lasting_imports():
            from mmcis.checkpoints import StepCheckpoint
            from mmcis.checkpoints.export import export_to_mmdet

        config, weights = export_to_mmdet(StepCheckpoint.load(args.checkpoint), args.out_dir)
    print(f'Written to {config} and {weights}')


if __name__ == '__main__':
    main()
