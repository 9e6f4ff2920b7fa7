"""Plays host environments without a policy: a fixed route, and then uniformly random actions."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.acting import actor, seeds
from blade_tpu.envs import catalog
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch


def _act(
    agent: Agent, state: actor.ActorState, first: Array, drawn: Array, scripted: Array
) -> actor.ActorState:
    """A `scripted` action of -1 is drawn at random. Any other is executed, and never sticks."""
    words = actor.random_words(state, state.clock)
    chosen = jnp.where(scripted < 0, jnp.int32(words[:, 0] % agent.spec.num_actions), scripted)
    stickiness = jnp.where(scripted < 0, actor.uniform(words[:, 1]), 1)
    return actor.after(agent, state, first, drawn, chosen, stickiness)


class ScriptedActor:
    """Its frames depend on the seed and the environment's settings, and on no network."""

    def __init__(
        self, agent: Agent, count: int, purpose: seeds.Purpose, route: Sequence[int] = ()
    ) -> None:
        self._agent, self._route, ids = agent, iter(route), np.arange(count)
        seed = agent.config.seed
        self._envs = catalog.host_envs(agent.config, seeds.env_seeds(seed, purpose, 0, ids))
        self._timestep = self._envs.reset()
        self._state = actor.initial_state(agent, jnp.asarray(seeds.keys(seed, purpose, 0, ids)))
        self._perceive = jax.jit(functools.partial(actor.perceive, agent))
        self._act = jax.jit(functools.partial(_act, agent))

    def unroll(self, length: int) -> Batch:
        """The next `length` steps, on the host. The batch's history is zero."""
        rows = []
        for index in range(length + 1):
            now = self._timestep
            percept, drawn = self._perceive(self._state, now.observation, now.first)
            rows.append((now.replace(observation=percept.observation), percept.previous_action))
            if index < length:  # The last observation also starts the next sequence.
                self._state = self._act(self._state, now.first, drawn, next(self._route, -1))
                self._timestep = self._envs.step(np.array(self._state.executed))
        steps, previous_action = jax.tree.map(lambda *parts: np.stack(parts), *rows)
        config, spec = self._agent.config, self._agent.spec
        batch = Batch.of(config.history_size, spec, steps.observation, previous_action, steps.first)
        return batch.replace(steps=steps)
