"""What all of a game's frames share.

In Montezuma's Revenge the player is under 1% of a still picture. An encoder that is given the whole
picture takes millions of frames to notice it.
"""

import contextlib

import jax
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import catalog
from blade_tpu.types import Background

_ENVS, _STEPS = 4, 256
# Whatever appears later, no input then lies outside [-10, 10].
_SMALLEST_DEVIATION = 25.5


def measure(config: Config) -> Background:
    """From random play, with its noise. The seeds are fixed, so that all hosts agree."""
    noise = catalog.noise(config)
    actions = np.random.default_rng(0).integers(noise.clean.num_actions, size=(_STEPS, _ENVS))
    with contextlib.closing(config.family(config, range(_ENVS))) as envs:
        envs.reset()
        clean = np.concatenate([envs.step(row).observation for row in actions])
    add_noise = jax.jit(jax.vmap(noise.observation))
    frames = np.asarray(add_noise(clean, jax.random.split(jax.random.PRNGKey(0), len(clean))))
    mean = frames.mean(0, np.float32).round()  # Whole numbers to 255 are exact in bfloat16.
    return Background(mean, np.maximum((frames - mean).std(), np.float32(_SMALLEST_DEVIATION)))
