"""Rolls the maze out on the learner's devices, a whole sequence in one call."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.acting import actor, seeds
from blade_tpu.devices import Devices
from blade_tpu.envs.maze import Maze, MazeState
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch, Tree


class Walkers(struct.PyTreeNode):
    """Mazes and their actors, with one row for each."""

    env_id: Array
    maze: MazeState
    actor: actor.ActorState


def start(agent: Agent, maze: Maze, env_id: Any, keys: Any, limits: Any) -> Walkers:
    """`limits` are the lengths of the first episodes, [B]."""
    return Walkers(env_id, jax.vmap(maze.reset)(limits), actor.initial_state(agent, keys))


def roll_out(
    agent: Agent, maze: Maze, length: int, params: Tree, walkers: Walkers
) -> tuple[Walkers, Batch, MazeState]:
    """Takes `length` steps. Also returns the mazes before each step, [T, B]."""
    observe = jax.vmap(maze.observe)

    def step(now: Walkers, words: Array) -> tuple[Walkers, Tree]:
        timestep = observe(now.maze)
        state, percept, logits = actor.act(
            agent, params, now.actor, timestep.observation, timestep.first, words
        )
        moved = jax.vmap(maze.step)(now.maze, state.executed, words[:, 2])
        seen = timestep.replace(observation=percept.observation), percept.previous_action
        return now.replace(maze=moved, actor=state), (seen, logits, now.maze)

    clocks = walkers.actor.clock + jnp.arange(length)[:, None]
    words = jax.vmap(actor.random_words, (None, 0))(walkers.actor, clocks)
    after, (seen, logits, mazes) = jax.lax.scan(step, walkers, words)
    timestep = observe(after.maze)
    percept, _ = actor.perceive(agent, after.actor, timestep.observation, timestep.first)
    final = timestep.replace(observation=percept.observation), percept.previous_action
    steps, previous_action = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), seen, final)
    return (
        after,
        Batch(steps, previous_action, logits, walkers.actor.history, walkers.env_id),
        mazes,
    )


class MazeCollector:
    """Groups take turns, each with the newest target parameters, so there is no lag."""

    def __init__(self, agent: Agent, devices: Devices, walkers: Walkers) -> None:
        """`walkers` holds every environment of the run, in the order of their ids."""
        config, maze = agent.config, Maze(agent.config)
        everyone = jax.device_get(walkers)
        self._groups = [
            devices.put(jax.tree.map(lambda x, ids=ids: x[ids], everyone))
            for group in devices.env_ids(config.batch_size, config.num_envs)
            for ids in [group.reshape(len(devices.learners), -1)]
        ]
        sequence = functools.partial(roll_out, agent, maze, config.sequence_length)
        self._roll_out = devices.pmap(lambda *args: sequence(*args)[:2], donate=1)

    def collect(self, target_params: Tree, step: int) -> tuple[Batch, int]:
        turn = step % len(self._groups)
        self._groups[turn], batch = self._roll_out(target_params, self._groups[turn])
        return batch, 0

    def raise_errors(self) -> None:
        """Nothing runs in the background."""

    def state(self) -> Walkers:
        def rows(*groups: Array) -> np.ndarray:
            return np.concatenate([np.concatenate(np.asarray(group)) for group in groups])

        return jax.tree.map(rows, *self._groups)

    def close(self) -> None:
        """Nothing runs in the background."""


def initial_walkers(agent: Agent) -> Walkers:
    """Every environment of a new run. First episodes differ in length, to mix their stages."""
    config = agent.config
    ids = np.arange(config.num_envs, dtype=np.int32)
    # Neighbours within a batch are spread over the whole episode.
    rank = (
        ids % config.batch_size * (config.num_envs // config.batch_size) + ids // config.batch_size
    )
    limits = config.episode_steps - rank.astype(np.int64) * config.episode_steps // config.num_envs
    keys = seeds.keys(config.seed, seeds.Purpose.TRAINING, 0, ids)
    return jax.jit(functools.partial(start, agent, Maze(config)))(ids, keys, limits)
