"""All that the learner knows about an exploration method."""

import abc
from typing import ClassVar

from blade_tpu.config.settings import Values
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class Method(abc.ABC):
    """Calls are pure."""

    preset: ClassVar[Values] = {}

    def __init__(self, agent: Agent) -> None:
        self.agent, self.config = agent, agent.config

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        """Returns trained parameters, and untrained state that all environments share."""
        return {}, {}

    def initial_memory(self) -> Tree:
        """What one environment remembers when its episode starts. See `Episodes`."""
        return None

    @abc.abstractmethod
    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """Runs on each device, under `AXIS`. There is one key for each sequence, [B]."""

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        """Runs after each update, for example to move an EMA target."""
        return state


def initial_memory(method: Method) -> Tree:
    """A user's method need not be a subclass."""
    return getattr(method, "initial_memory", lambda: None)()
