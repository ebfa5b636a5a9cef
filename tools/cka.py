"""Linear CKA between two step checkpoints' features, for each class of the validation set."""

import argparse

from mmcis import cli
from mmcis.allocator import lasting_imports
from mmcis.config import load_config
from mmcis.evaluation.tables import layout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    cli.add_checkpoint_pair(parser)
    cli.add_cfg_options(parser)
    args = parser.parse_args()

    with cli.plain_errors():
        cfg = load_config(args.config, args.cfg_options)
        with lasting_imports():
            from mmcis.analysis.cka import class_cka

        values = class_cka(cfg, args.earlier, args.later)
        print(layout(['class', 'CKA'], [[name, f'{value:.3f}'] for name, value in values.items()]))


if __name__ == '__main__':
    main()
