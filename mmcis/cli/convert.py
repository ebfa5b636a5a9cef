"""Write the annotations that mmcis reads from a file as clean COCO JSON."""

import argparse
from pathlib import Path

ANNOTATIONS_HELP = 'COCO JSON, YOLO data.yaml, LabelMe JSON, CVAT XML or a VOC list: a file, directory or zip'
IMAGES_HELP = 'the image directory (default: found from the annotations)'


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('annotations', type=Path, help=ANNOTATIONS_HELP)
    parser.add_argument('images', type=Path, nargs='?', help=IMAGES_HELP)
    parser.add_argument('--out', type=Path, required=True, help='the JSON file to write')
    parser.add_argument('--split', help='train, val or test, of an export with splits (default: train)')
    parser.add_argument(
        '--classes', nargs='+', metavar='CLASS', help='keep only these classes and their images'
    )
    parser.add_argument('--max-images', type=int, metavar='N', help='keep only the first N images')
    add_reader_arguments(parser)


def add_reader_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of every command that reads annotations."""
    parser.add_argument(
        '--include',
        nargs='+',
        action='append',
        metavar=('ANNOTATIONS', 'IMAGES'),
        help='further annotations, in any format, and optionally their image directory; repeatable',
    )
    parser.add_argument(
        '--crowds',
        choices=['auto', 'objects', 'regions'],
        default='auto',
        help='read masks with iscrowd=1 as single objects or as ignored regions (default: auto, by the tool '
        'that wrote the file)',
    )


def run_command(args: argparse.Namespace) -> None:
    from mmcis.datasets.conversion import convert_to_coco, format_summary

    annotations = convert_to_coco(
        args.annotations,
        args.images,
        args.out,
        include=args.include,
        split=args.split,
        crowds=args.crowds,
        classes=args.classes,
        max_images=args.max_images,
    )
    print(format_summary(annotations))
    print(f'Wrote {args.out}')
