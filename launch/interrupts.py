"""Makes SIGTERM and SIGHUP unwind the launcher as Ctrl-C does, so that it can clean up."""

import signal
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(KeyboardInterrupt):
    def __init__(self, number: int) -> None:
        super().__init__()
        self.exit_status = 128 + number


def _interrupt(number: int, _: FrameType | None) -> None:
    # A closing terminal hangs up twice, which must not end the cleaning up.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    raise Interrupted(number)


def raise_on_signals() -> None:
    for number in _SIGNALS:
        if signal.getsignal(number) is not signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _interrupt)
