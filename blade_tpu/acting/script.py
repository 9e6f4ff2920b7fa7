"""Plays host environments without a policy: a fixed route, and then uniformly random actions."""

import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.acting import actor, seeds
from blade_tpu.envs import catalog
from blade_tpu.networks.agent import Agent
from blade_tpu.types import NOOP, Array, Batch


def _step(
    agent: Agent, state: actor.ActorState, observation: Array, first: Array, scripted: Array
) -> tuple[actor.ActorState, actor.Percept]:
    """A `scripted` action of -1 is drawn at random. Any other is executed, and never sticks."""
    percept, drawn = actor.perceive(agent, state, observation, first)
    words = actor.random_words(state, state.clock)
    chosen = jnp.where(scripted < 0, jnp.int32(words[:, 0] % agent.spec.num_actions), scripted)
    stickiness = jnp.where(scripted < 0, actor.uniform(words[:, 1]), 1)
    return actor.after(agent, state, first, drawn, chosen, stickiness), percept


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
        self._step = jax.jit(functools.partial(_step, agent))

    def unroll(self, length: int) -> Batch:
        """The next `length` steps, on the host. The batch's history is zero."""
        rows = []
        for index in range(length + 1):
            now = self._timestep
            scripted = next(self._route, -1) if index < length else NOOP
            state, percept = self._step(self._state, now.observation, now.first, scripted)
            rows.append((now.replace(observation=percept.observation), percept.previous_action))
            if index < length:  # The last observation also starts the next sequence.
                self._state, self._timestep = state, self._envs.step(np.array(state.executed))
        steps, previous_action = jax.tree.map(lambda *parts: np.stack(parts), *rows)
        config, spec = self._agent.config, self._agent.spec
        batch = Batch.of(config.history_size, spec, steps.observation, previous_action, steps.first)
        return batch.replace(steps=steps)
