"""Makes a task once, and finds out what it gives."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.envs.gymnax import spaces, tasks
from blade_tpu.envs.gymnax.packing import Packing
from blade_tpu.errors import InputError
from blade_tpu.spaces import actions
from blade_tpu.types import Array, Tree


class Survey(NamedTuple):
    """`seen` are observations under random play, [N, ...]."""

    task: tasks.Task
    packing: Packing
    actions: actions.Actions
    observation_space: Any
    seen: Tree


def _random_play(task: tasks.Task, packing: Packing, own: actions.Actions) -> Tree:
    def step(state: Tree, key: Array) -> tuple[Tree, Tree]:
        action = own.to_env(own.random(jax.random.bits(key, (1,))))[0]
        observation, after, _, done = task.step(key, packing.unpack(state), action)
        kept = jax.tree.map(functools.partial(jnp.where, done), state, packing.pack(after))
        return kept, observation

    keys = jax.random.split(jax.random.key(0), task.surveyed_steps)
    return jax.lax.scan(step, packing.pack(task.reset(keys[0])[1]), keys)[1]


def _surveyed(task: tasks.Task) -> Survey:
    own = actions.of_space(spaces.of_actions(task.env.action_space(task.params)))

    def one_step() -> Tree:
        observation, first = task.reset(key := jax.random.key(0))
        return observation, first, task.step(key, first, own.to_env(own.noops(1))[0])[1]

    observation, first, later = jax.eval_shape(one_step)
    packing = Packing(first, later)
    seen = jax.tree.map(lambda x: np.zeros((1, *x.shape), x.dtype), observation)
    if task.surveyed_steps:
        seen = jax.device_get(jax.jit(lambda: _random_play(task, packing, own))())
    space = spaces.of_observations(task.env.observation_space(task.params), seen)
    return Survey(task, packing, own, space, seen)


@functools.lru_cache(16)
def survey(name: str, env_kwargs: str) -> Survey:
    try:
        with jax.core.eval_context():  # The first call may come from inside a trace.
            return _surveyed(tasks.make(name, env_kwargs))
    except (TypeError, ValueError) as error:
        if env_kwargs == "{}" or isinstance(error, InputError):
            raise
        raise InputError(f"--env_kwargs: {str(error).splitlines()[0].rstrip('.')}.") from None
