"""The part of a latent that the agent's own actions explain.

Noise can look new for ever, and an action can choose when it is redrawn. But no action chooses its
value, so one noisy observation says nothing about the actions that led to it. A linear regression
from a latent to those actions therefore ignores the noise, and keeps where the agent has gone.
Where a latent holds nothing but noise, the regression still fits some by chance. `trust` tells the
two cases apart, by testing a fit to half of the environments on the other half.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.types import AXIS, Array

TRACE_DECAYS = np.array([0, 0.6, 0.85, 0.95, 0.99], np.float32)  # The last 1 to 100 actions.
# The encoder changes quickly, so the regression forgets as fast as these two limits allow.
FASTEST_DECAY = 0.7
SAMPLES_PER_DIMENSION = 50
# Held-out slopes for no trust and full trust. Pure noise gives 0 +- 0.01 on Atari.
TRUSTED_SLOPES = (0.02, 0.06)
RIDGE = 3e-4
_ROUNDING = 5e-7  # Of the trace. A smaller ridge can fail in float32 when latents collapse.
_SMALLEST_RIDGE = 1e-12  # A world in which nothing varies must not divide by 0.


class Regression(struct.PyTreeNode):
    """The running statistics.

    Attributes:
        halves: The even and the odd environments' shares of the covariance of [latent, traces],
            as decayed sums over batches, [2, N + 5A, N + 5A].
        weight: The decayed count of those batches.
    """

    halves: Array
    weight: Array
    latent_size: int = struct.field(pytree_node=False)

    @classmethod
    def initial(cls, latent_size: int, action_width: int) -> "Regression":
        width = latent_size + len(TRACE_DECAYS) * action_width
        return cls(jnp.zeros((2, width, width)), jnp.float32(0), latent_size)


def action_traces(before: Array, actions: Array, restarts: Array) -> Array:
    """y_t = d y_{t-1} + (1 - d) a_{t-1} for each decay d, from 0 at each restart.

    `before` is y at each sequence's first observation, [B, 5, A]. `actions` are vectors,
    [T, B, A], and `restarts` is [T + 1, B]. Returns [T, B, 5, A].
    """
    first, decay = restarts[..., None, None], TRACE_DECAYS[:, None]

    def step(traces: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        traces = jnp.where(inputs[1], 0, decay * traces + (1 - decay) * inputs[0])
        return traces, traces

    return jax.lax.scan(step, jnp.where(first[0], 0, before), (actions[:, :, None], first[1:]))[1]


def _scatter(rows: Array, members: Array) -> Array:
    """Sum of (x - mean)(x - mean)^T over all devices' `members`: [T, B, F], [B] -> [F, F]."""
    mask = members[:, None]
    total, count = jax.lax.psum((jnp.sum(rows * mask, (0, 1)), len(rows) * members.sum()), AXIS)
    centred = jax.lax.collapse((rows - total / jnp.maximum(count, 1)) * mask, 0, 2)
    return jax.lax.psum(jnp.matmul(centred.T, centred, precision="highest"), AXIS)


def updated(regression: Regression, latents: Array, traces: Array, env_id: Array) -> Regression:
    """Adds the batches of all devices. `latents` are those after each action, [T, B, N]."""
    rows = jnp.concatenate([latents, jax.lax.collapse(traces, 2)], -1)
    samples = len(rows) * len(env_id) * jax.lax.axis_size(AXIS)
    halves = jnp.stack([_scatter(rows, env_id % 2 == half) for half in (0, 1)]) / samples
    decay = max(FASTEST_DECAY, 1 - samples / (SAMPLES_PER_DIMENSION * latents.shape[-1]))
    return regression.replace(
        halves=decay * regression.halves + halves, weight=decay * regression.weight + 1
    )


def _root(covariance: Array) -> Array:
    ridge = max(RIDGE, _ROUNDING * len(covariance)) * jnp.diag(covariance).mean() + _SMALLEST_RIDGE
    return jnp.linalg.cholesky(covariance + ridge * jnp.eye(len(covariance)))


def _blocks(regression: Regression) -> tuple[Array, Array]:
    """Each half's covariance of latents, [2, N, N], and with whitened traces, [2, N, 5A]."""
    halves = regression.halves / jnp.maximum(regression.weight, 1)
    n = regression.latent_size
    root = _root(halves[:, n:, n:].sum(0))
    whitened = [jax.scipy.linalg.solve_triangular(root, x[n:, :n], lower=True).T for x in halves]
    return halves[:, :n, :n], jnp.stack(whitened)


def _fit(of_latents: Array, across: Array) -> Array:
    return jax.scipy.linalg.cho_solve((_root(of_latents), True), across)


@jax.default_matmul_precision("highest")
def projection(regression: Regression) -> tuple[Array, Array]:
    """Returns the W, [N, 5A], whose z W best predicts the whitened traces, and z W's variance."""
    of_latents, across = (halves.sum(0) for halves in _blocks(regression))
    weights = _fit(of_latents, across)
    return weights, jnp.sum(weights * (of_latents @ weights))


@jax.default_matmul_precision("highest")
def trust(regression: Regression) -> Array:
    """From 0 to 1, by the slope of each half's traces on what the other half's fit predicts."""
    of_latents, across = _blocks(regression)
    # Not vmap: on a CPU, batched Cholesky waits on the threads that run it, and can deadlock.
    swapped = jnp.stack([_fit(of_latents[half], across[half]) for half in (1, 0)])
    variance = jnp.sum(swapped * (of_latents @ swapped))
    slope = jnp.sum(swapped * across) / (variance + _SMALLEST_RIDGE)
    low, high = TRUSTED_SLOPES
    return jnp.clip((slope - low) / (high - low), 0, 1)
