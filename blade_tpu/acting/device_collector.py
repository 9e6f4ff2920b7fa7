"""Rolls environments out on the learner's devices, a whole sequence in one call."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.acting import seeds
from blade_tpu.acting.actor import Actor, ActorState, random_words
from blade_tpu.devices import Devices
from blade_tpu.envs import device
from blade_tpu.types import Array, Batch, Tree


class Walkers(struct.PyTreeNode):
    """Environments and their actors, with one row for each."""

    env_id: Array
    episode: device.Episode
    actor: ActorState


def start(actor: Actor, env_id: Any, keys: Any, limits: Any) -> Walkers:
    """`limits` are the lengths of the first episodes, [B]."""
    env, state = actor.config.family(actor.config), actor.initial_state(keys)
    env_keys = random_words(state, state.clock - 1)[:, 1:]  # As if from a step before the first.
    return Walkers(env_id, jax.vmap(functools.partial(device.start, env))(env_keys, limits), state)


def roll_out(actor: Actor, params: Tree, walkers: Walkers) -> tuple[Walkers, Batch, Tree]:
    """Takes one sequence of steps. Also returns the environments' states before each, [T, B]."""
    env = actor.config.family(actor.config)
    observe = jax.vmap(functools.partial(device.timestep, env))

    def step(now: Walkers, words: Array) -> tuple[Walkers, Tree]:
        timestep = observe(now.episode)
        state, percept, logits = actor.act(
            params, now.actor, timestep.observation, timestep.first, words
        )
        action = actor.actions.to_env(state.executed)
        moved = device.advance_all(env, now.episode, action, words[:, 1:])
        seen = timestep.replace(observation=percept.observation), percept.previous_action
        return now.replace(episode=moved, actor=state), (seen, logits, now.episode.state)

    clocks = walkers.actor.clock + jnp.arange(actor.config.sequence_length)[:, None]
    words = jax.vmap(random_words, (None, 0))(walkers.actor, clocks)
    after, (seen, logits, states) = jax.lax.scan(step, walkers, words)
    timestep = observe(after.episode)
    percept, _ = actor.perceive(after.actor, timestep.observation, timestep.first)
    final = timestep.replace(observation=percept.observation), percept.previous_action
    steps, previous_action = jax.tree.map(lambda a, b: jnp.concatenate([a, b[None]]), seen, final)
    batch = Batch(steps, previous_action, logits, walkers.actor.history, walkers.env_id)
    return after, batch, states


class DeviceCollector:
    """Groups take turns, each with the newest target parameters, so there is no lag."""

    def __init__(self, actor: Actor, devices: Devices, walkers: Walkers) -> None:
        """`walkers` holds every environment of the run, in the order of their ids."""
        config = actor.config
        self._groups = devices.by_group(jax.device_get(walkers), config.batch_size, config.num_envs)
        self._roll_out = devices.pmap(lambda *args: roll_out(actor, *args)[:2], donate=1)

    def collect(self, target_params: Tree, step: int) -> tuple[Batch, int]:
        turn = step % len(self._groups)
        self._groups[turn], batch = self._roll_out(target_params, self._groups[turn])
        return batch, 0

    def raise_errors(self) -> None:
        """Nothing runs in the background."""

    def state(self) -> list[Walkers]:
        return self._groups

    def close(self) -> None:
        """Nothing runs in the background."""


def initial_walkers(actor: Actor) -> Walkers:
    """Every environment of a new run. First episodes may differ in length, to mix their stages."""
    config = actor.config
    ids = np.arange(config.num_envs, dtype=np.int32)
    # Neighbours within a batch are spread over the whole episode.
    rank = (
        ids % config.batch_size * (config.num_envs // config.batch_size) + ids // config.batch_size
    )
    env = config.family(config)
    cut = rank.astype(np.int64) * env.episode_steps // config.num_envs
    limits = env.episode_steps - cut * env.staggers_episodes
    keys = seeds.keys(config.seed, seeds.Purpose.TRAINING, 0, ids)
    return jax.jit(functools.partial(start, actor))(ids, keys, limits)
