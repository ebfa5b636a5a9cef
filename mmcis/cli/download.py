"""Download a dataset to where the shipped configs read it."""

import argparse
from pathlib import Path

from mmcis.datasets.download.sources import SOURCES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'name', choices=SOURCES, help='`voc` and `sbd` are the same: the voc configs read SBD'
    )
    parser.add_argument('--data-dir', default='data', help='the directory of all datasets (default: data)')


def run_command(args: argparse.Namespace) -> None:
    from mmcis.datasets.download.install import install_dataset

    source = SOURCES[args.name]
    status = 'now' if install_dataset(source, args.data_dir) else 'already'
    print(f'{Path(args.data_dir, source.directory)} {status} contains {source.title}.')
