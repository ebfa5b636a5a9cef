"""Mask AP50 of a later step's head over an earlier step's feature extractor, and over its own."""

import argparse

from mmcis import cli
from mmcis.allocator import lasting_imports
from mmcis.config import load_config
from mmcis.evaluation.tables import layout, percent


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('config')
    cli.add_checkpoint_pair(parser)
    cli.add_cfg_options(parser)
    args = parser.parse_args()

    with cli.plain_errors():
        cfg = load_config(args.config, args.cfg_options)
        with lasting_imports():
            from mmcis.analysis.swap import swap_extractor

        records = swap_extractor(cfg, args.earlier, args.later)
        for title, key in (('class', 'per_class_50'), ('group', 'segm_mAP_50')):
            columns = [record[key] for record in records.values()]
            rows = [[name, *(percent(column[name]) for column in columns)] for name in columns[0]]
            print(f'\nMask AP50 (%)\n{layout([title, *records], rows)}')


if __name__ == '__main__':
    main()
