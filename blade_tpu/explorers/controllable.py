"""The part of a latent that the agent's own actions explain.

Noise can look new for ever, and an action can choose when it is redrawn. But no action chooses its
value, so one noisy observation says nothing about the actions that led to it. A linear regression
from a latent to those actions therefore ignores the noise, and keeps where the agent has gone.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.types import AXIS, Array, Batch

TRACE_DECAYS = np.array([0, 0.6, 0.85, 0.95, 0.99], np.float32)  # The last 1 to 100 actions.
COVARIANCE_DECAY = 0.7  # The encoder changes quickly at first, and the regression must follow.
RIDGE = 3e-4
_ROUNDING = 5e-7  # Of the trace. A smaller ridge can fail in float32 when latents collapse.
_SMALLEST_RIDGE = 1e-12  # A world in which nothing varies must not divide by 0.


class Regression(struct.PyTreeNode):
    """The running statistics.

    Attributes:
        traces: Each environment's moving averages of its one-hot actions, [E, 5, A].
        covariance: Of [latent, traces]: a decayed sum over batches, [N + 5A, N + 5A].
        weight: The decayed count of those batches.
    """

    traces: Array
    covariance: Array
    weight: Array

    @classmethod
    def initial(cls, num_envs: int, latent_size: int, num_actions: int) -> "Regression":
        traces = jnp.zeros((num_envs, len(TRACE_DECAYS), num_actions))
        return cls(traces, jnp.zeros((latent_size + traces[0].size,) * 2), jnp.float32(0))


def action_traces(before: Array, batch: Batch) -> Array:
    """y_t = d y_{t-1} + (1 - d) a_{t-1} for each decay d, from 0 in each episode.

    `before` is y at each sequence's first observation, [B, 5, A]. Returns [T, B, 5, A].
    """
    first, decay = batch.steps.first[..., None, None], TRACE_DECAYS[:, None]

    def step(traces: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        traces = jnp.where(inputs[1], 0, decay * traces + (1 - decay) * inputs[0])
        return traces, traces

    actions = jax.nn.one_hot(batch.action, before.shape[-1])[:, :, None]
    return jax.lax.scan(step, jnp.where(first[0], 0, before), (actions, first[1:]))[1]


def updated(regression: Regression, latents: Array, batch: Batch) -> Regression:
    """Adds the batches of all devices. `latents` are those after each action, [T, B, N]."""
    traces = action_traces(regression.traces[batch.env_id], batch)
    rows = jax.lax.collapse(jnp.concatenate([latents, jax.lax.collapse(traces, 2)], -1), 0, 2)
    rows -= jax.lax.pmean(rows.mean(0), AXIS)
    covariance = jax.lax.pmean(jnp.matmul(rows.T, rows, precision="highest") / len(rows), AXIS)
    ids, last = jax.lax.all_gather((batch.env_id, traces[-1]), AXIS, tiled=True)
    return Regression(
        regression.traces.at[ids].set(last),
        COVARIANCE_DECAY * regression.covariance + covariance,
        COVARIANCE_DECAY * regression.weight + 1,
    )


def _root(covariance: Array) -> Array:
    ridge = max(RIDGE, _ROUNDING * len(covariance)) * jnp.diag(covariance).mean() + _SMALLEST_RIDGE
    return jnp.linalg.cholesky(covariance + ridge * jnp.eye(len(covariance)))


@jax.default_matmul_precision("highest")
def projection(regression: Regression) -> tuple[Array, Array]:
    """Returns the W, [N, 5A], whose z W best predicts the whitened traces, and z W's variance."""
    covariance = regression.covariance / jnp.maximum(regression.weight, 1)
    n = len(covariance) - regression.traces[0].size
    of_latents, across, of_traces = covariance[:n, :n], covariance[n:, :n], covariance[n:, n:]
    whitened = jax.scipy.linalg.solve_triangular(_root(of_traces), across, lower=True)
    weights = jax.scipy.linalg.cho_solve((_root(of_latents), True), whitened.T)
    return weights, jnp.sum(weights * (of_latents @ weights))
