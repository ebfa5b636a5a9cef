"""Predict on images or directories: writes a drawing of each image, and COCO-format results."""

import argparse
import sys
from operator import attrgetter
from pathlib import Path

from mmcis.cli.arguments import add_device, add_mmdet_config
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint')
    parser.add_argument('inputs', nargs='+', help='images, or directories, which are searched recursively')
    parser.add_argument('--out-dir', default='outputs', help='where to write (default: %(default)s)')
    add_device(parser)
    parser.add_argument(
        '--score-thr',
        type=_parse_score_thr,
        help="keep scores above this; best is each class's stored best-F1 threshold (default: 0.3)",
    )
    parser.add_argument(
        '--max-detections', type=int, metavar='N', help='keep at most N detections per image (default: 1000)'
    )
    parser.add_argument(
        '--ann-file',
        help='a COCO file, in whose image and category ids to write predictions.json. The two limits then '
        'default to those with which mmcis evaluates the model',
    )
    parser.add_argument(
        '--format',
        choices=['coco', 'labelme', 'yolo'],
        help='also write a copy of the images with their polygons, to correct in a labeling tool',
    )
    add_mmdet_config(parser)


def _parse_score_thr(value: str) -> float | str:
    try:
        return value if value == 'best' else float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f'{value!r} is neither a number nor best') from None


def run_command(args: argparse.Namespace) -> None:
    if not args.out_dir:
        args.parser.error('--out-dir must not be empty')
    with freeze_gc_after_imports():
        from mmcis.apis import Inferencer
        from mmcis.apis.prediction_files import DRAWINGS_DIRECTORY, RESULTS_FILE

    inferencer = Inferencer(args.checkpoint, device=args.device, mmdet_config=args.mmdet_config)
    results = inferencer.stream(
        args.inputs,
        pred_score_thr=args.score_thr,
        max_detections=args.max_detections,
        out_dir=args.out_dir,
        ann_file=args.ann_file,
        label_format=args.format,
    )
    errors = list(map(attrgetter('error'), results))
    results_path, drawings_path = Path(args.out_dir, RESULTS_FILE), Path(args.out_dir, DRAWINGS_DIRECTORY)
    print(f'Images predicted: {errors.count(None)}. See {results_path} and {drawings_path}')
    if args.format:
        print(f'Correct the {args.format} labels in {args.out_dir}, then pass that directory to `extend`.')
    if messages := list(filter(None, errors)):
        sys.exit('\n'.join([f'Error: {len(messages)} of {len(errors)} images failed.', *messages]))
