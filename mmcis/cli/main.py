"""The `mmcis` command, and the entry point of the scripts in `tools/` that mim runs."""

import argparse
import io
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import Any, NoReturn

from mmcis import __version__
from mmcis.utils.errors import exit_on_user_error

#: Modules of this package. Each defines `add_arguments(parser)` and `run_command(args)`.
COMMANDS = (
    *(
        'extend',
        'predict',
        'info',
        'edit',
        'merge',
        'export',
        'train',
        'test',
        'compare',
        'convert',
        'download',
    ),
    *('average_heads', 'sweep_averaging', 'cka', 'swap_extractor'),
)


class _ArgumentParser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f'Error: {message}. See `{self.prog} --help`.\n')


def main() -> None:
    parser = _ArgumentParser(prog='mmcis', description='Class-incremental instance segmentation.')
    parser.add_argument('--version', action='version', version=__version__)
    subparsers = parser.add_subparsers(dest='command', metavar='COMMAND', required=True)
    for name in COMMANDS:
        command = _import_command(name)
        _add_arguments(
            subparsers.add_parser(name, help=command.__doc__, description=command.__doc__), command
        )
    args = parser.parse_args()
    _run_command(_import_command(vars(args).pop('command')), args)


def run_script(name: str) -> None:
    command = _import_command(name)
    parser = _ArgumentParser(description=command.__doc__)
    _add_arguments(parser, command)
    _run_command(command, parser.parse_args())


def _import_command(name: str) -> ModuleType:
    return import_module(f'mmcis.cli.{name}')


def _add_arguments(parser: argparse.ArgumentParser, command: ModuleType) -> None:
    command.add_arguments(parser)
    # For usage errors that argparse cannot express.
    parser.set_defaults(parser=parser)


def _run_command(command: ModuleType, args: argparse.Namespace) -> None:
    # A class name or a path must not crash a command whose stdout is not UTF-8.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')
    signal.signal(signal.SIGTERM, _raise_interrupt)
    try:
        with exit_on_user_error():
            command.run_command(args)
    except KeyboardInterrupt as interrupt:
        advice = ' To continue, run the same command with --resume.' if 'resume' in args else ''
        print(f'Stopped.{advice}', file=sys.stderr)
        sys.exit(128 + (signal.SIGTERM if signal.SIGTERM in interrupt.args else signal.SIGINT))


def _raise_interrupt(signum: int, frame: Any) -> NoReturn:
    """Unwind on SIGTERM as on Ctrl-C, so that locks and temporary files are released."""
    raise KeyboardInterrupt(signum)
