"""The data that passes between environments, actors, explorers and the learner.

Shapes: T transitions (so T + 1 observations), B sequences, A actions, N latent size, M history
size, K open-loop steps, D devices.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.spaces.actions import Actions
from blade_tpu.spaces.observations import Part, map_parts, split

Array = jax.Array
Tree = Any
Scalars = dict[str, Array]

AXIS = "devices"  # The name of the axis that the learner is mapped over.
MAX_ROOMS = 32  # A set of rooms is one uint32.


class Statistics(struct.PyTreeNode):
    """What one part of an observation is standardised by.

    Attributes:
        mean: Of each number that the torso is given.
        deviation: Of each entry of a vector, or one for a whole image.
        batches: How many they cover, or None if they were measured once and are fixed.
    """

    mean: Any
    deviation: Any
    batches: Any = None


@dataclasses.dataclass(frozen=True)
class EnvSpec:
    """What the agent needs to know about an environment.

    Attributes:
        parts: Of an observation. A shape will do: [H, W, C] for bytes, or [F] for floats.
        actions: Their type.
        num_rooms: 0 if the environment has no rooms.
        num_places: The size of its map, if `TimeStep.place` indexes one.
        counts_places: Whether `TimeStep.place` tells places apart, for coverage.
        noise_channels: If above 0, pixel noise adds this many channels, and spares the others.
        centred: Whether the encoders take a background, measured once, off each frame.
        idle_action: The discrete action that does nothing, or None if there is none.
        left_out: Names of the environment's own parts that the agent is not given.
    """

    parts: tuple[Any, ...]
    actions: Actions
    num_rooms: int = 0
    num_places: int = 1
    counts_places: bool = False
    noise_channels: int = 0
    centred: bool = False
    idle_action: int | None = 0
    left_out: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if not isinstance(self.parts[0], Part):
            object.__setattr__(self, "parts", (Part.of_shape(self.parts),))

    @property
    def main(self) -> Part:
        """The largest image or grid, or else the longest vector."""
        return max(self.parts, key=lambda x: (len(x.shape), not x.is_one_hot, math.prod(x.shape)))

    @property
    def observation_shape(self) -> tuple[int, ...]:
        return self.main.shape

    @property
    def observation_dtype(self) -> Any:
        return self.main.dtype

    @property
    def num_actions(self) -> int:
        return self.actions.width

    def main_of(self, observation: Tree) -> Any:
        return split(self.parts, observation)[self.parts.index(self.main)]

    def blank(self, *leading: int) -> Tree:
        """Observations of zeros."""
        return map_parts(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), self.parts)


class TimeStep(struct.PyTreeNode):
    """An observation, and what came with it. Fields share their leading axes.

    The step after a `last` one is a `first` one, whatever the action.

    Attributes:
        observation: An array, or a dict of them if `EnvSpec` has several parts.
        reward: The game's raw reward for arriving here.
        first: The episode starts here.
        last: The episode ends here, by game over or by the time limit.
        terminal: There is no value to bootstrap from: a game over, or a lost life if that counts.
        score: Sum of this episode's rewards so far.
        rooms: The rooms entered in this episode so far, one bit each.
        place: A cell, a room or a position's hash, for maps and coverage. The agent never sees it.
    """

    observation: Any
    reward: Any
    first: Any
    last: Any
    terminal: Any
    score: Any
    rooms: Any
    place: Any


class Batch(struct.PyTreeNode):
    """B sequences. Each starts with the observation that ended the one before.

    Attributes:
        steps: [T + 1, B], with observations as the agent saw them, noise included.
        previous_action: The action chosen before each observation; no-op at a first. [T + 1, B].
        logits: The parameters of the acting policy's distribution, [T, B, A].
        history: The actor's recurrent state before the first observation, [B, M].
        env_id: Which environment made each sequence, [B].
    """

    steps: TimeStep
    previous_action: Array
    logits: Array
    history: Array
    env_id: Any

    @classmethod
    def of(
        cls, history_size: int, spec: EnvSpec, observation: Any, previous_action: Any, first: Any
    ) -> "Batch":
        """A batch without rewards or memory, from a uniform policy. Arrays lead with [T + 1, B]."""
        length, count = first.shape
        zeros = np.zeros(first.shape, np.float32)
        last = np.pad(first[1:], [(0, 1), (0, 0)])
        rooms, place = zeros.astype(np.uint32), zeros.astype(np.int32)
        steps = TimeStep(observation, zeros, first, last, last, zeros, rooms, place)
        arrays: list[Any] = [
            np.zeros((length - 1, count, spec.actions.num_parameters), np.float32),
            np.zeros((count, history_size), np.float32),
            np.arange(count, dtype=np.int32),
        ]
        return cls(steps, previous_action.astype(spec.actions.dtype), *arrays)

    @property
    def action(self) -> Array:
        """The action of each transition, [T, B]."""
        return self.previous_action[1:]

    @property
    def valid(self) -> Array:
        """False for the step from one episode's end to the next one's start, [T, B]."""
        return ~self.steps.first[1:]


class Episodes(struct.PyTreeNode):
    """What each sequence's environment remembers of its episode.

    Attributes:
        initial: One environment's `initial_memory()`.
        memory: Of all that came before each sequence's first observation, [B, ...].
        restarts: Observations with nothing before them, [T + 1, B]. Memory ends wherever a return
            does. Otherwise a fatal fall would use up a place that is worth reaching alive.
    """

    initial: Tree
    memory: Tree
    restarts: Array

    def scan(self, step: Callable[[Tree, Tree], tuple[Tree, Tree]], inputs: Tree) -> Tree:
        """Takes `step(memory, input) -> memory, output` through each sequence's observations.

        `step` sees one environment, and `inputs` lead with [T + 1, B]. Returns the outputs on
        arriving, [T, B], and the memory to put in `Curiosity`.
        """

        def one(memory: Tree, now: tuple[Array, Tree]) -> tuple[Tree, Tree]:
            memory = jax.tree.map(lambda *x: jnp.where(now[0], *x), self.initial, memory)
            return step(memory, now[1])

        # The last observation starts the next sequence, and is remembered then.
        steps = self.restarts, jax.lax.stop_gradient(inputs)
        memory, outputs = jax.lax.scan(
            jax.vmap(one), self.memory, jax.tree.map(lambda x: x[:-1], steps)
        )
        last = jax.vmap(one)(memory, jax.tree.map(lambda x: x[-1], steps))[1]
        return jax.tree.map(lambda x, y: jnp.concatenate([x[1:], y[None]]), outputs, last), memory


class Features(struct.PyTreeNode):
    """What the agent made of a batch. A loss on these trains the agent's networks.

    Attributes:
        latent: f(o_t), [T + 1, B, N].
        history: b_t, [T + 1, B, M].
        episodes: The method's memory, if it has an `initial_memory`.
        training: False when a trained model only scores the batch, which may be any trajectories.
    """

    latent: Array
    history: Array
    episodes: Any = None
    training: bool = struct.field(pytree_node=False, default=True)


class Curiosity(struct.PyTreeNode):
    """An explorer's verdict on one device's share of a batch.

    Attributes:
        reward: Raw intrinsic reward of each transition, [T, B].
        losses: Weighted scalar losses, which the learner adds up. Names end in `_loss`.
        state: The explorer's state after this batch, the same on every device.
        metrics: Further scalars to log.
        latents: What episodic damping compares, [T + 1, B, N]. By default, `Features.latent`.
        memory: `Episodes.memory` for each environment's next sequence.
    """

    reward: Array
    losses: Scalars
    state: Tree
    metrics: Scalars = dataclasses.field(default_factory=dict)
    latents: Array | None = None
    memory: Tree = None


class Collector(Protocol):
    """The source of this host's share of each batch. Update n takes group n modulo their count."""

    def collect(self, target_params: Tree, step: int) -> tuple[Batch, int]:
        """Returns the batch for update `step`, sharded [D, ...], and its lag in updates."""

    def raise_errors(self) -> None:
        """Raises the error of any work in the background that has failed."""

    def state(self) -> Tree:
        """What a resume needs: a tree on the learner's devices for each group."""

    def close(self) -> None:
        """Stops work in the background."""
