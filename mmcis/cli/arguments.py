"""Arguments that several commands have. Imports no torch, so that `--help` is fast."""

import argparse
from pathlib import Path

from mmengine.config import DictAction


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--cfg-options',
        nargs='+',
        action=DictAction,
        metavar='KEY=VALUE',
        help='override config values, as in mmdet: scenario.split=12-4 scenario.max_iters=50',
    )


def add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        '--device', help='such as cpu or cuda:1 (default: a CUDA GPU if there is one, else the CPU)'
    )


def add_training_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--resume', action='store_true', help="continue the work directory's run")
    parser.add_argument('--amp', action='store_true', help='train in mixed precision')
    parser.add_argument(
        '--dry-run', action='store_true', help='run every check and print the plan, without training'
    )
    add_device(parser)
    add_cfg_options(parser)


def add_mmdet_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--mmdet-config', help='for an mmdet checkpoint that contains no usable config')


def add_checkpoint_pair(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('earlier', type=Path, help='a step checkpoint of a Mask R-CNN')
    parser.add_argument('later', type=Path, help='a later step of the same scenario')


def add_launcher(parser: argparse.ArgumentParser) -> None:
    parser.add_argument('--launcher', choices=['none', 'pytorch', 'slurm', 'mpi'], default='none')
    # torch.distributed.launch passes this, and sets LOCAL_RANK too.
    parser.add_argument('--local-rank', '--local_rank', type=int, help=argparse.SUPPRESS)
