"""What all of a game's frames share.

In Montezuma's Revenge the player is under 1% of a still picture. An encoder that is given the whole
picture takes millions of frames to notice it.
"""

import functools

import jax
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import catalog, noise
from blade_tpu.types import Background, EnvSpec

_ENVS, _STEPS = 4, 256
# Whatever appears later, no input then lies outside [-10, 10].
_SMALLEST_DEVIATION = 25.5


def measure(config: Config, spec: EnvSpec) -> Background:
    """From random play, with its noise. The seeds are fixed, so that all hosts agree."""
    envs = catalog.host_envs(config, range(_ENVS))
    envs.reset()
    actions = np.random.default_rng(0).integers(spec.num_actions, size=(_STEPS, _ENVS))
    clean = np.concatenate([envs.step(row).observation for row in actions])
    add_noise = jax.jit(jax.vmap(functools.partial(noise.noisy_observation, config, spec)))
    frames = np.asarray(add_noise(clean, jax.random.split(jax.random.PRNGKey(0), len(clean))))
    mean = frames.mean(0, np.float32).round()  # Whole numbers to 255 are exact in bfloat16.
    return Background(mean, np.maximum((frames - mean).std(), np.float32(_SMALLEST_DEVIATION)))
