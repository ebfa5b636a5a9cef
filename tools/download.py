"""Download a data set, and put it where the shipped configs read it."""

import argparse
from pathlib import Path

from mmcis.cli import plain_errors
from mmcis.datasets.sources import SOURCES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        'name', choices=SOURCES, help='`voc` and `sbd` are the same: the voc configs read SBD'
    )
    parser.add_argument('--data-dir', default='data', help='the folder of all data sets (default: data)')
    args = parser.parse_args()

    from mmcis.datasets.download import download

    source = SOURCES[args.name]
    with plain_errors():
        made = download(source, args.data_dir)
    print(f'{Path(args.data_dir, source.folder)} {"now" if made else "already"} holds {source.title}.')


if __name__ == '__main__':
    main()
