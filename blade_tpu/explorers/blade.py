"""BLaDE (section 2.4): denoise future latents, and reward the error at a fixed noise level."""

import math

import haiku as hk
import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.config import Config
from blade_tpu.explorers.world_model import WorldModel, prediction_error
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.precision import run_in
from blade_tpu.networks.predictor import after_first_layer
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Tree


class Draws(struct.PyTreeNode):
    """The randomness of one batch.

    Attributes:
        level: l_{t,k}, uniform on 1..L, [K, T, B].
        training_noise: Epsilon ~ N(0, 1/N), [K, T, B, N].
        reward_noise: Fresh noise for the pass at kappa, [K, T, B, N].
    """

    level: Array
    training_noise: Array
    reward_noise: Array


def draw(config: Config, keys: Array, length: int) -> Draws:
    """Draws for each sequence from its own key, so that sharding changes nothing."""

    def for_sequence(key: Array) -> Array:
        return jax.random.bits(key, (config.horizon, length, config.latent_size + 1))

    def gaussian(half_words: Array) -> Array:
        uniform = (half_words.astype(jnp.float32) + 0.5) / 2**15 - 1
        return jax.lax.erf_inv(uniform) * math.sqrt(2 / config.latent_size)

    # Hashing dominates the cost, so each word makes two Gaussians of 16 bits.
    words = jax.vmap(for_sequence, out_axes=2)(keys)
    level = (words[..., -1] % config.noise_levels).astype(jnp.int32) + 1
    return Draws(level, gaussian(words[..., :-1] >> 16), gaussian(words[..., :-1] & 0xFFFF))


class Blade(WorldModel):
    """The denoiser's first layer acts on [context, noisy latent, one-hot level], in three parts.

    The context's part is then shared by both passes, and the level's is a row look-up.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        config = self.config
        inputs = config.history_size + config.latent_size + config.noise_levels
        scale = 1 / math.sqrt(inputs)

        def from_context(context: Array) -> Array:
            return linear("context", context, config.predictor_size, scale)

        def denoise(context_term: Array, noisy: Array, level: Array) -> Array:
            noisy_term = linear("noisy", noisy, config.predictor_size, scale, bias=False)
            init = hk.initializers.TruncatedNormal(scale)
            rows = hk.Embed(config.noise_levels, config.predictor_size, w_init=init, name="level")
            first_layer = context_term + noisy_term + rows(level - 1)
            return after_first_layer(config, first_layer, config.latent_size)

        self._from_context = network(from_context)
        self._denoise = network(denoise)

    def init_predictor(self, key: Array) -> Tree:
        context_key, denoise_key = jax.random.split(key)
        config = self.config
        term, noisy = jnp.zeros((1, config.predictor_size)), jnp.zeros((1, config.latent_size))
        return hk.data_structures.merge(
            self._from_context.init(context_key, jnp.zeros((1, config.history_size))),
            self._denoise.init(denoise_key, term, noisy, jnp.ones(1, jnp.int32)),
        )

    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array
    ) -> tuple[Array, Array]:
        draws = draw(self.config, keys, context.shape[1])
        term = run_in(self.dtype, self._from_context.apply, params, context)
        error = self._error(params, term, target, draws.level, draws.training_noise)
        kappa, trained = self.reward_level(params, context, error)
        frozen = jax.lax.stop_gradient((params, term))
        return trained, self._error(*frozen, target, kappa, draws.reward_noise)

    def reward_level(self, params: Tree, context: Array, error: Array) -> tuple[Array, Array]:
        """Returns kappa and the errors to train on, given the training pass's `error`."""
        return jnp.full((1, 1, 1), self.config.kappa), error

    def _error(self, params: Tree, term: Array, target: Array, level: Array, noise: Array) -> Array:
        """Noises the target by equation 1, and reconstructs it by equation 3."""
        kept = jnp.exp(level * math.log1p(-self.config.noise_beta))[..., None]
        noisy = jnp.sqrt(kept) * target + jnp.sqrt(1 - kept) * noise
        output = run_in(self.dtype, self._denoise.apply, params, term, noisy, level)
        if self.config.denoiser_output == "latent":
            return prediction_error(output, target)
        # Equation 3's division by sqrt(kept) is left out: the error ignores length.
        return prediction_error(noisy - jnp.sqrt(1 - kept) * output, target)
