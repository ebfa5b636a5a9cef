"""Controls mmengine's logger."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from mmengine.logging import MMLogger

#: Marks a log record that users must see: `logger.info(message, extra=CONSOLE)`.
CONSOLE = {'console': True}


@contextmanager
def suppress_logging() -> Iterator[None]:
    logger, reject_all = MMLogger.get_current_instance(), logging.Filter('no logger has this name')
    logger.addFilter(reject_all)
    try:
        yield
    finally:
        logger.removeFilter(reject_all)


def restrict_console_output(logger: MMLogger) -> None:
    """Print only warnings, and the records that are logged with `extra=CONSOLE`. The file still gets all."""
    for handler in logger.handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(lambda record: record.levelno >= logging.WARNING or hasattr(record, 'console'))
            handler.setFormatter(_ConsoleFormatter())


class _ConsoleFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f'{record.levelname.capitalize()}: ' if record.levelno >= logging.WARNING else ''
        return prefix + super().format(record)
