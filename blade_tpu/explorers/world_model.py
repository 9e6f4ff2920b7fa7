"""The latent world model that BLaDE and the BYOL methods share (section 2.2).

Arrays of predictions are [K, T, B, ...]: entry [k - 1, t] is made at time t about time t + k.
"""

import abc

import chex
import haiku as hk
import jax
import jax.numpy as jnp
import optax

from blade_tpu.networks import chunks, kernels
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.gru import GRU
from blade_tpu.networks.precision import compute_dtype
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

_EPSILON = 1e-12  # Keeps gradients finite at a zero vector.
# Numbers in one layer's activations that a CPU's cache holds well.
_CHUNK_ACTIVATIONS = 2**17


def unit(vectors: Array) -> Array:
    return vectors * jax.lax.rsqrt(jnp.sum(jnp.square(vectors), -1, keepdims=True) + _EPSILON)


def prediction_error(predicted: Array, unit_target: Array) -> Array:
    """|| z_hat / ||z_hat|| - z ||^2 over the last axis, in [0, 4]."""
    chex.assert_equal_shape([predicted, unit_target])
    # Expanded, so that the gradient needs no further sum over the last axis.
    squared_length = jnp.sum(jnp.square(predicted), -1) + _EPSILON
    cosine = jnp.sum(predicted * unit_target, -1) * jax.lax.rsqrt(squared_length)
    return 2 - 2 * cosine


def windows(sequence: Array, horizon: int) -> Array:
    """[T, ...] -> [K, T, ...], where [k, t] is sequence[t + k], and zero past the end."""
    padded = jnp.pad(sequence, [(0, horizon - 1)] + [(0, 0)] * (sequence.ndim - 1))
    return jnp.stack([padded[k : k + len(sequence)] for k in range(horizon)])


def open_loop_mask(valid: Array, horizon: int) -> Array:
    """Whether a prediction stays inside its sequence and its episode: [T, B] -> [K, T, B]."""
    return jnp.cumprod(windows(valid.astype(jnp.float32), horizon), 0)


def mean_loss(errors: Array, mask: Array) -> Array:
    """1 / (B T) sum_t 1 / K(t) sum_k L(t, k), where K(t) counts the valid predictions."""
    return jnp.mean(jnp.sum(errors * mask, 0) / jnp.maximum(mask.sum(0), 1))


def uncertainty(errors: Array, mask: Array) -> Array:
    """l_t = sum_{p + q = t + 1} L(p, q): all errors about o_{t+1}. [K, T, B] -> [T, B]."""
    horizon, length = errors.shape[:2]
    padded = jnp.pad(errors * mask, [(0, 0), (horizon - 1, 0), (0, 0)])[:, ::-1]
    return jnp.stack([padded[k, k : k + length] for k in range(horizon)]).sum(0)[::-1]


def spread(unit_latents: Array) -> Array:
    """Root mean squared distance from the global mean: 0 if collapsed, at most 1."""
    mean = jax.lax.pmean(unit_latents.mean((0, 1)), AXIS)
    return jnp.sqrt(jax.lax.pmean(jnp.square(unit_latents - mean).sum(-1).mean(), AXIS))


class WorldModel(abc.ABC):
    """An explorer whose state is the EMA target encoder. Subclasses supply the predictor.

    With centred targets, the state also holds the last training batch's mean latent, as `centre`.
    """

    sequences_are_independent = True  # If so, a CPU can work through them in chunks.

    def __init__(self, agent: Agent) -> None:
        self.agent, self.config = agent, agent.config
        self.dtype = compute_dtype(agent.config, agent.platform)
        self._open_loop = network(self._unroll_open_loop)

    @abc.abstractmethod
    def init_predictor(self, key: Array) -> Tree:
        """Returns the predictor's parameters."""

    @abc.abstractmethod
    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array
    ) -> tuple[Array, Array]:
        """Returns the errors to train on and the errors to reward, each [K, T, B].

        Args:
            params: The predictor's.
            keys: One for each sequence, [B].
            context: b_{t,k}, [K, T, B, M].
            target: z_{t+k} at unit length, [K, T, B, N].
        """

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        open_loop_key, predictor_key = jax.random.split(key)
        history = jnp.zeros((1, 1, self.config.history_size))
        open_loop = self._open_loop.init(open_loop_key, history, jnp.zeros((1, 1), jnp.int32))
        params = {"open_loop": open_loop, "predictor": self.init_predictor(predictor_key)}
        if self.config.target_latents == "centred":
            return params, encoder_params | {"centre": jnp.zeros(self.config.latent_size)}
        return params, encoder_params

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        target = jax.lax.stop_gradient(self.agent.encoder.apply(state, batch.steps.observation))
        if "centre" in state:
            # A running mean would lag: the encoder drifts by more than frames differ.
            if features.training:
                state = state | {"centre": jax.lax.pmean(target.mean((0, 1)), AXIS)}
            target -= state["centre"]
        target = unit(target)
        sequences = (keys[None], batch.action, batch.valid, target[1:])
        loss, reward = self._loss_in_chunks(params, features.history[:-1], sequences)
        return Curiosity(
            reward=reward,
            losses={"world_model_loss": self.config.world_model_weight * loss},
            state=state,
            metrics={"target_latent_spread": spread(target)},
            latents=target,
        )

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        """phi <- alpha phi + (1 - alpha) theta."""
        encoder = {name: state[name] for name in encoder_params}
        return state | optax.incremental_update(encoder_params, encoder, 1 - self.config.ema_rate)

    def _unroll_open_loop(self, history: Array, action: Array) -> Array:
        """b_{t,k} = h(b_{t,k-1}, a_{t+k-1}): [T, B, M], [T, B] -> [K, T, B, M]."""
        gru = GRU(self.config.history_size, "open_loop")
        embeddings = hk.Embed(self.agent.spec.num_actions, self.config.action_size).embeddings
        projected = gru.project(embeddings)  # Once for each action, not for each prediction.
        contexts = []
        for step_actions in windows(action, self.config.horizon):
            history = gru.step(history, projected[step_actions])
            contexts.append(history)
        return jnp.stack(contexts)

    def _loss(self, params: Tree, history: Array, sequences: Tree) -> tuple[Array, Array]:
        keys, action, valid, next_target = sequences
        context = self._open_loop.apply(params["open_loop"], history, action)
        target = windows(next_target, self.config.horizon)
        to_train, to_reward = self.errors(params["predictor"], keys[0], context, target)
        mask = open_loop_mask(valid, self.config.horizon)
        return mean_loss(to_train, mask), uncertainty(jax.lax.stop_gradient(to_reward), mask)

    def _loss_in_chunks(self, params: Tree, history: Array, sequences: Tree) -> tuple[Array, Array]:
        length, count = history.shape[:2]
        if not (
            self.sequences_are_independent and kernels.for_platform(self.agent.platform).chunked
        ):
            return self._loss(params, history, sequences)
        fitting = _CHUNK_ACTIVATIONS // (length * self.config.horizon * self.config.predictor_size)
        size = max(size for size in range(1, max(fitting, 1) + 1) if count % size == 0)
        return chunks.mean_over_chunks(self._loss, size, params, history, sequences)
