"""A `Player` in a process of its own, for environments that are slow."""

import contextlib
import multiprocessing
import pickle
import random
import subprocess
import sys
import traceback
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import numpy as np

from blade_tpu.envs.gym.player import Player, Recipe, Results
from blade_tpu.errors import RunError

_CLOSING_SECONDS = 20
# Not multiprocessing's spawn, which would run the user's main script again.
_SCRIPT = (
    "import sys; sys.path[:] = sys.argv[2:];"
    "from blade_tpu.envs.gym.worker import serve; serve(int(sys.argv[1]))"
)


class Worker:
    def __init__(self, recipe: Recipe, seeds: Sequence[int]) -> None:
        self._pipe, theirs = multiprocessing.Pipe()
        with theirs:  # In its own session, Ctrl-C does not reach it. It ends when the pipe closes.
            command = [sys.executable, "-c", _SCRIPT, str(theirs.fileno()), *sys.path]
            self._process = subprocess.Popen(
                command, pass_fds=[theirs.fileno()], start_new_session=True
            )
        self._pipe.send_bytes(cloudpickle.dumps((recipe, list(seeds))))

    def send(self, actions: Sequence[Any]) -> None:
        with contextlib.suppress(ConnectionError):  # `receive` says why.
            self._pipe.send(actions)

    def receive(self) -> Results:
        try:
            answer = self._pipe.recv()
        except (EOFError, ConnectionError):
            answer = f"Its process ended with status {self._process.wait()}."
        if isinstance(answer, str):
            raise RunError(f"An environment failed. {answer}")
        return answer

    def close(self) -> None:
        self._pipe.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(_CLOSING_SECONDS)
        self._process.kill()


def serve(descriptor: int) -> None:
    with Connection(descriptor) as pipe, contextlib.suppress(ConnectionError):
        try:
            recipe, seeds = pickle.loads(pipe.recv_bytes())
            # Here they belong to these environments alone.
            random.seed(seeds[0])
            np.random.seed(seeds[0])
            with contextlib.closing(Player(recipe, seeds)) as player:
                for actions in _messages(pipe):
                    player.send(actions)
                    pipe.send(player.receive())
        except Exception:
            pipe.send(traceback.format_exc())


def _messages(pipe: Connection) -> Iterator[Any]:
    with contextlib.suppress(EOFError):
        while True:
            yield pipe.recv()
