"""What any environment shows under random actions. Seeds are fixed, so that all hosts agree."""

import contextlib
import functools

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import device
from blade_tpu.types import Array, EnvSpec, Tree

_ENVS, _STEPS = 4, 256


@functools.lru_cache(1)
def observations(config: Config, spec: EnvSpec) -> Tree:
    """Without noise, [1024, ...]."""
    words = np.random.default_rng(0).integers(2**32, size=(_STEPS * _ENVS, 3), dtype=np.uint32)
    drawn = spec.actions.to_env(np.asarray(spec.actions.random(jnp.asarray(words[:, 0]))))
    actions = drawn.reshape(_STEPS, _ENVS, *drawn.shape[1:])
    if not config.family.on_device:
        with contextlib.closing(config.family(config, range(_ENVS))) as envs:
            envs.reset()
            seen = [envs.step(row).observation for row in actions]
        return jax.tree.map(lambda *rows: np.concatenate(rows), *seen)
    env = config.family(config)

    def step(episodes: device.Episode, now: Tree) -> tuple[device.Episode, Tree]:
        episodes = device.advance_all(env, episodes, *now)
        return episodes, jax.vmap(functools.partial(device.timestep, env))(episodes).observation

    def play(actions: Array, keys: Array) -> Tree:
        first = jax.vmap(lambda key: device.start(env, key, env.episode_steps))(keys[-1])
        return jax.lax.scan(step, first, (actions, keys))[1]

    seen = jax.jit(play)(actions, words[:, 1:].reshape(_STEPS, _ENVS, 2))
    return jax.tree.map(lambda x: np.concatenate(np.asarray(x)), seen)
