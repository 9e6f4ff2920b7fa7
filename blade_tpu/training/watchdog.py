"""Reads its parent's signals as bytes, and kills it at the second of those in its arguments."""

import os
import signal
import sys
import time

# `timeout` and a closing terminal each send one signal twice.
SAME_SIGNAL_SECONDS = 0.1

if __name__ == "__main__":
    parent, first = os.getppid(), None
    while number := os.read(0, 1):
        if str(number[0]) in sys.argv[1:]:
            first = first or time.monotonic()
            if time.monotonic() - first > SAME_SIGNAL_SECONDS:
                os.kill(parent, signal.SIGKILL)
