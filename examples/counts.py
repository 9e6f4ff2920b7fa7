"""A method of your own: count hashed observations, and reward 1 / sqrt(count).

blade sweep --plugin=examples/counts.py --methods=counts,blade --workdir=runs/counts
"""

import math

import jax
import jax.numpy as jnp

import blade_tpu

BITS = 16


class Counts(blade_tpu.Method):
    def init(self, key, encoder_params):
        """Returns trained parameters (here none) and untrained state."""
        return {}, {
            "planes": jax.random.normal(key, (math.prod(self.agent.spec.observation_shape), BITS)),
            "seen": jnp.zeros(2**BITS),
        }

    def loss_and_reward(self, params, state, keys, batch, features):
        arrived = batch.steps.observation[1:].reshape(*batch.action.shape, -1)  # [T, B, inputs]
        code = (arrived @ state["planes"] > 0) @ 2 ** jnp.arange(BITS)
        # Each device sees a share of the batch. The state must stay the same on all of them.
        here = jnp.zeros(2**BITS).at[code].add(1)
        seen = state["seen"] + jax.lax.psum(here, blade_tpu.AXIS)
        return blade_tpu.Curiosity(seen[code] ** -0.5, losses={}, state=state | {"seen": seen})


blade_tpu.register("counts", Counts)
