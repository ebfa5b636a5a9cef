"""Compare methods over seeds: train the runs that are missing, then print and write the tables."""

import argparse
import sys
from pathlib import Path

from mmengine.config import DictAction

from mmcis.cli.arguments import add_cfg_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        'inputs',
        nargs='*',
        type=Path,
        metavar='CONFIG',
        help='a config to train; or a results.json, a work dir or a directory of them, to tabulate only',
    )
    parser.add_argument('--seeds', nargs='+', type=int, default=[0], metavar='N', help='default: 0')
    parser.add_argument(
        '--work-dir', type=Path, default=Path('work_dirs/compare'), help='default: %(default)s'
    )
    parser.add_argument(
        '--variant',
        nargs='+',
        action='append',
        default=[],
        metavar=('LABEL CONFIG', 'KEY=VALUE'),
        help='a config under another name, with its own overrides; may be repeated',
    )
    parser.add_argument(
        '--jobs', type=int, default=1, metavar='N', help='runs that train at once; default: 1'
    )
    add_cfg_options(parser)


def _check_arguments(args: argparse.Namespace) -> None:
    parser = args.parser
    if not args.inputs and not args.variant:
        parser.error('give at least one config or work dir')
    if args.jobs < 1:
        parser.error('--jobs must be at least 1')
    for variant in args.variant:
        if len(variant) < 2 or not all('=' in option for option in variant[2:]):
            parser.error(f'--variant takes LABEL CONFIG [KEY=VALUE ...], not: {" ".join(variant)}')
        parsed = argparse.Namespace()
        DictAction([], 'options')(parser, parsed, variant[2:])
        variant[1:] = Path(variant[1]), parsed.options


def run_command(args: argparse.Namespace) -> None:
    _check_arguments(args)
    from mmcis.comparison.compare import compare_methods
    from mmcis.comparison.training import Method

    methods = [Method(path.stem, path) for path in args.inputs if path.suffix == '.py']
    try:
        compare_methods(
            methods + [Method(*variant) for variant in args.variant],
            [path for path in args.inputs if path.suffix != '.py'],
            seeds=args.seeds,
            work_dir=args.work_dir,
            options=args.cfg_options,
            max_workers=args.jobs,
        )
    except KeyboardInterrupt:
        sys.exit('Stopped. Run the same command to resume.')
