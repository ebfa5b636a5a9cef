"""Postpones Ctrl-C and SIGTERM until work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def defer_stop_signals() -> Iterator[list[int]]:
    """Yield a list that receives the first stop signal, which is raised again on exit.

    A second signal takes effect at once.
    """
    received: list[int] = []
    # Only the main thread can set handlers.
    signums = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {
        signum: handler
        for signum in signums
        if (handler := signal.getsignal(signum)) not in (None, signal.SIG_IGN)
    }

    def restore_handlers() -> None:
        for signum, handler in handlers.items():
            signal.signal(signum, handler)

    def record_signal(signum: int, frame: Any) -> None:
        received.append(signum)
        restore_handlers()

    for signum in handlers:
        signal.signal(signum, record_signal)
    try:
        yield received
    finally:
        restore_handlers()
    if received:
        signal.raise_signal(received[0])
