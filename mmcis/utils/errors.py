"""The errors that commands print without a traceback."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """Invalid user input. The message names the cause and the fix."""


class TrainingDivergedError(FloatingPointError):
    """A loss or a weight is no longer finite."""


@contextmanager
def wrap_build_errors(section: str) -> Iterator[None]:
    """Convert the exceptions that building `section` of a config can raise into InputError."""
    try:
        yield
    except InputError:
        raise
    except (AssertionError, ImportError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"The config's {section} cannot be built: {str(error) or repr(error)}") from error


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with the message and no traceback when the user's input is invalid."""
    try:
        yield
    except (InputError, TrainingDivergedError) as error:
        sys.exit(f'Error: {error}')


def format_list(items: Sequence[object], limit: int = 12) -> str:
    """Format the first `limit` items as indented lines of an error message."""
    lines = [*items[:limit], f'and {len(items) - limit} more'] if len(items) > limit else items
    return ''.join(f'\n  {line}' for line in lines)
