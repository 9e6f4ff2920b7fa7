"""The latent world model that BLaDE and the BYOL methods share (section 2.2).

Arrays of predictions are [K, T, B, ...]: entry [k - 1, t] is made at time t about time t + k.
"""

import abc
import dataclasses

import chex
import jax
import jax.numpy as jnp
import optax
from flax import struct

from blade_tpu.config import Config
from blade_tpu.config.settings import FRACTION, NOT_NEGATIVE, setting, within
from blade_tpu.errors import InputError
from blade_tpu.explorers.method import Method
from blade_tpu.networks import chunks
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.gru import GRU
from blade_tpu.networks.predictor import PredictorSettings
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


class Targets(struct.PyTreeNode):
    """A world model's state.

    Attributes:
        encoder: The EMA target encoder.
        centre: With centred targets, the last training batch's mean latent.
        typical_error: That batch's mean error, for a predictor that asks for it.
    """

    encoder: Tree
    centre: Tree = None
    typical_error: Array | None = None


class WorldModel(Method):
    """Subclasses supply the predictor."""

    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(PredictorSettings):
        horizon: int = setting(
            "Open-loop steps that the world model predicts (K).", 4, within(1, 1024))
        target_latents: str = setting(
            "centred subtracts the batch's mean from the world model's targets, so that what all "
            "frames share cannot swamp them.", "raw", choices=("raw", "centred"))
        ema_rate: float = setting(
            "Share of the target encoder that each update keeps.", 0.99, FRACTION)
        world_model_weight: float = setting("Weight of the world model's loss.", 5.0, NOT_NEGATIVE)
    # fmt: on

    sequences_are_independent = True  # If so, a CPU can work through them in chunks.

    @classmethod
    def check(cls, config: Config) -> None:
        if config.horizon > config.sequence_length:
            raise InputError(
                f"--horizon={config.horizon} is longer than --sequence_length="
                f"{config.sequence_length}. Lower the first or raise the second."
            )

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self.run = agent.backend.run
        self._open_loop = network(self._unroll_open_loop)

    @abc.abstractmethod
    def init_predictor(self, key: Array) -> Tree:
        """Returns the predictor's parameters."""

    @abc.abstractmethod
    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array, typical: Tree
    ) -> tuple[Array, Array]:
        """Returns the errors to train on and the errors to reward, each [K, T, B].

        Args:
            params: The predictor's.
            keys: One for each sequence, [B].
            context: b_{t,k}, [K, T, B, M].
            target: z_{t+k} at unit length, [K, T, B, N].
            typical: `Targets.typical_error` for each sequence, [1, B], or None.
        """

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        open_loop_key, predictor_key = jax.random.split(key)
        history = jnp.zeros((1, 1, self.config.history_size))
        open_loop = self._open_loop.init(
            open_loop_key, history, self.agent.spec.actions.noops(1, 1)
        )
        params = {"open_loop": open_loop, "predictor": self.init_predictor(predictor_key)}
        is_centred = self.config.target_latents == "centred"
        centre = jnp.zeros(self.config.latent_size) if is_centred else None
        return params, Targets(encoder_params, centre)

    def loss_and_reward(
        self, params: Tree, state: Targets, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        target = self.agent.encoder.apply(state.encoder, batch.steps.observation)
        target, weight = jax.lax.stop_gradient(target), self.config.world_model_weight
        if state.centre is not None:
            # A running mean would lag: the encoder drifts by more than frames differ.
            if features.training:
                state = state.replace(centre=jax.lax.pmean(target.mean((0, 1)), AXIS))
            target -= state.centre
        target = unit(target)
        typical = jax.tree.map(lambda x: jnp.full((1, len(keys)), x), state.typical_error)
        sequences = (keys[None], batch.action, batch.valid, target[1:], typical)
        loss, reward = self._loss_in_chunks(params, features.history[:-1], sequences)
        if typical is not None and features.training:
            weighted = jax.lax.pmean(jax.lax.stop_gradient(weight * loss), AXIS)
            state = state.replace(typical_error=weighted / (weight + 1e-8))
        return Curiosity(
            reward=reward,
            losses={"world_model_loss": weight * loss},
            state=state,
            metrics={"target_latent_spread": spread(target)},
            latents=target,
        )

    def next_state(self, state: Targets, encoder_params: Tree) -> Targets:
        """phi <- alpha phi + (1 - alpha) theta."""
        rate = 1 - self.config.ema_rate
        return state.replace(encoder=optax.incremental_update(encoder_params, state.encoder, rate))

    def _unroll_open_loop(self, history: Array, action: Array) -> Array:
        """b_{t,k} = h(b_{t,k-1}, a_{t+k-1}): [T, B, M], [T, B] -> [K, T, B, M]."""
        gru = GRU(self.config.history_size, "open_loop")
        projected = self.agent.spec.actions.embedding(self.config.action_size, gru.project)
        contexts = []
        for step_actions in windows(action, self.config.horizon):
            history = gru.step(history, projected(step_actions))
            contexts.append(history)
        return jnp.stack(contexts)

    def _loss(self, params: Tree, history: Array, sequences: Tree) -> tuple[Array, Array]:
        keys, action, valid, next_target, typical = sequences
        context = self._open_loop.apply(params["open_loop"], history, action)
        target = windows(next_target, self.config.horizon)
        to_train, to_reward = self.errors(params["predictor"], keys[0], context, target, typical)
        mask = open_loop_mask(valid, self.config.horizon)
        return mean_loss(to_train, mask), uncertainty(jax.lax.stop_gradient(to_reward), mask)

    def _loss_in_chunks(self, params: Tree, history: Array, sequences: Tree) -> tuple[Array, Array]:
        length, count = history.shape[:2]
        if not (self.sequences_are_independent and self.agent.backend.kernels.chunked):
            return self._loss(params, history, sequences)
        fitting = _CHUNK_ACTIVATIONS // (length * self.config.horizon * self.config.predictor_size)
        size = max(size for size in range(1, max(fitting, 1) + 1) if count % size == 0)
        return chunks.mean_over_chunks(self._loss, size, params, history, sequences)
