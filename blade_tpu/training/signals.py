"""Turns a first signal into a request to stop, and a second into an end."""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType

from blade_tpu.training import notebook, watchdog

ASK_ONLY = signal.SIGUSR1  # Never counts as a second signal, so a sweep can pass it on.
_INSISTING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class StopRequest(threading.Event):
    signal_number = 0
    first_at = 0.0
    is_repeated = False


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequest]:
    """Only the main thread can catch signals. Under `nohup`, SIGHUP stays ignored."""
    request = StopRequest()

    def handle(number: int, _: FrameType | None) -> None:
        if not request.signal_number:
            request.signal_number, request.first_at = number, time.monotonic()
            request.set()
        request.is_repeated = time.monotonic() - request.first_at > watchdog.SAME_SIGNAL_SECONDS
        if request.is_repeated and notebook.is_kernel():
            raise KeyboardInterrupt

    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in (*_INSISTING, ASK_ONLY):
                if (number, signal.getsignal(number)) != (signal.SIGHUP, signal.SIG_IGN):
                    stack.callback(signal.signal, number, signal.signal(number, handle))
        yield request


@contextlib.contextmanager
def second_signal_kills() -> Iterator[None]:
    """No Python runs while native code hangs, so another process counts the signals.

    A notebook's kernel is spared, because it holds its user's other work.
    """
    if notebook.is_kernel() or threading.current_thread() is not threading.main_thread():
        yield
        return
    command = [sys.executable, "-I", "-S", watchdog.__file__, *(str(int(x)) for x in _INSISTING)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdin
        os.set_blocking(process.stdin.fileno(), False)
        previous = signal.set_wakeup_fd(process.stdin.fileno())
        try:
            yield
        finally:
            signal.set_wakeup_fd(previous)
            process.kill()
