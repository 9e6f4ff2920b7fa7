"""Turns SIGTERM and Ctrl-C into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType


class StopRequest(threading.Event):
    signal_number = 0


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """A second Ctrl-C ends the process at once. Only the main thread can catch signals."""
    request = StopRequest()

    def handle(number: int, _: FrameType | None) -> None:
        request.signal_number = number
        request.set()
        if number == signal.SIGINT:
            signal.signal(number, signal.SIG_DFL)

    on_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
