"""Add the new classes of some labels to a trained model. Needs no config and none of the old data."""

import argparse

from mmcis.cli.arguments import add_mmdet_config, add_training_options
from mmcis.cli.convert import ANNOTATIONS_HELP, IMAGES_HELP, add_reader_arguments
from mmcis.utils.memory import configure_malloc, freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('checkpoint', help="a step checkpoint or one of mmdet's; a path or a URL")
    parser.add_argument('annotations', help=ANNOTATIONS_HELP)
    parser.add_argument('images', nargs='?', help=IMAGES_HELP)
    validation = parser.add_mutually_exclusive_group()
    validation.add_argument('--val-annotations', help='annotations to evaluate on, in any of those formats')
    validation.add_argument(
        '--holdout',
        type=float,
        help='or the fraction of the images to evaluate on; 0 trains on all '
        "(default: the export's own validation split, or else 0.2)",
    )
    parser.add_argument('--val-images', help='the directory of the validation images (default: images)')
    parser.add_argument(
        '--allow-val-overlap', action='store_true', help='accept validation images that are training images'
    )
    add_reader_arguments(parser)
    parser.add_argument(
        '--bit-depth',
        type=int,
        help="the significant bits of 16-bit images (default: the checkpoint's, else the data's)",
    )
    parser.add_argument(
        '--update',
        nargs='+',
        action='extend',
        metavar='CLASS',
        help='classes of the model to improve with these labels',
    )
    parser.add_argument('--method', help='such as retain, ykd or mma (default: by the architecture)')
    parser.add_argument(
        '--encoder',
        help='DINOv2 weights for `retain`: a file, hf://REPOSITORY, or none for the fastest model and no '
        'download (default: DINOv2-S from huggingface.co)',
    )
    parser.add_argument(
        '--overlap',
        dest='overlaps',
        nargs=2,
        action='append',
        metavar='CLASS',
        help='for `retain`, two classes that may label the same object; repeatable',
    )
    parser.add_argument('--flip', action='store_true', help='mirror images; not for classes like "left door"')
    add_mmdet_config(parser)
    parser.add_argument('--work-dir', help='the output directory (default: work_dirs/<annotations>_step_<t>)')
    add_training_options(parser)


def run_command(args: argparse.Namespace) -> None:
    with freeze_gc_after_imports():
        from mmcis.apis.extend import extend, extension_config, plan_extension
        from mmcis.engine.summary import format_plan

    cfg = extension_config(
        **{
            key: value
            for key, value in vars(args).items()
            if key not in ('parser', 'amp', 'dry_run', 'device')
        }
    )
    cfg.amp = cfg.amp or args.amp
    if args.device:
        cfg.device = args.device
    if args.dry_run:
        print(format_plan(plan_extension(cfg)))
        return
    configure_malloc()
    model_path = extend(cfg)
    print(f'The extended model is {model_path}')
    if cfg.default_hooks.get('report'):
        print(f'Its report is {model_path.with_name("report.html")}')
