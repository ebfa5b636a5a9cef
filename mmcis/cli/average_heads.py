"""Write a checkpoint whose head is a weighted average of two steps' heads."""

import argparse
from pathlib import Path

from mmcis.cli.arguments import add_checkpoint_pair
from mmcis.cli.checkpoint_output import check_output_path, save_checkpoint
from mmcis.utils.memory import freeze_gc_after_imports


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_checkpoint_pair(parser)
    parser.add_argument(
        '--weight', type=float, default=0.25, help="of the earlier step's head (default: 0.25)"
    )
    parser.add_argument('--out', type=Path, help='the new .pth file (default: beside the later checkpoint)')


def run_command(args: argparse.Namespace) -> None:
    out = args.out or args.later.with_name(f'{args.later.stem}_averaged_{args.weight:g}.pth')
    check_output_path(out)
    with freeze_gc_after_imports():
        from mmcis.analysis.pairs import load_pair
        from mmcis.checkpoints.averaging import average_heads

    save_checkpoint(average_heads(*load_pair(args.earlier, args.later), args.weight), out)
