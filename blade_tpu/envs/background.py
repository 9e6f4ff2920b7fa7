"""What all of a game's frames share.

In Montezuma's Revenge the player is under 1% of a still picture. An encoder that is given the whole
picture takes millions of frames to notice it.
"""

import jax
import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import catalog, random_play
from blade_tpu.types import Statistics

# Whatever appears later, no input then lies outside [-10, 10].
_SMALLEST_DEVIATION = 25.5


def measure(config: Config) -> Statistics:
    """From random play, with its noise."""
    noise = catalog.noise(config)
    clean = random_play.observations(config, noise.clean)
    add_noise = jax.jit(jax.vmap(noise.observation))
    frames = np.asarray(add_noise(clean, jax.random.split(jax.random.PRNGKey(0), len(clean))))
    mean = frames.mean(0, np.float32).round()  # Whole numbers to 255 are exact in bfloat16.
    return Statistics(mean, np.maximum((frames - mean).std(), np.float32(_SMALLEST_DEVIATION)))
