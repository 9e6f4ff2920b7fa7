"""BLaDE (section 2.4): denoise future latents, and reward the error at a fixed noise level."""

import dataclasses
import math

import haiku as hk
import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.config import Config
from blade_tpu.config.settings import SIZE, Rule, setting
from blade_tpu.explorers import adaptive_kappa
from blade_tpu.explorers.world_model import WorldModel, prediction_error
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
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

    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(WorldModel.Settings):
        kappa: int = setting("The noise level for rewards. Lower it for noisier worlds.", 10)
        kappa_rule: str = setting(
            "adaptive lowers the level from --kappa towards 1 in states whose future is hard to "
            "predict. Try it with --kappa=30.", "fixed", choices=("fixed", "adaptive"))
        noise_levels: int = setting("The highest noise level in training (L).", 100, SIZE)
        noise_beta: float = setting(
            "Strength of one level of noise (beta).", 0.05,
            Rule(lambda value: 0 < value < 1, "between 0 and 1"))
        denoiser_output: str = setting(
            "What the denoiser predicts.", "noise", choices=("noise", "latent"))
        # fmt: on

        def __post_init__(self) -> None:
            if not 1 <= self.kappa <= self.noise_levels:
                raise ValueError(
                    f"--kappa must be from 1 to {self.noise_levels} (--noise_levels), "
                    f"got {self.kappa}."
                )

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

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        params, state = super().init(key, encoder_params)
        if self.config.kappa_rule == "fixed":
            return params, state
        head = adaptive_kappa.init(jax.random.fold_in(key, 2), self.config.history_size)
        params["predictor"]["expected_error"] = head
        return params, state.replace(typical_error=jnp.float32(1))

    def init_predictor(self, key: Array) -> Tree:
        context_key, denoise_key = jax.random.split(key)
        config = self.config
        term, noisy = jnp.zeros((1, config.predictor_size)), jnp.zeros((1, config.latent_size))
        return hk.data_structures.merge(
            self._from_context.init(context_key, jnp.zeros((1, config.history_size))),
            self._denoise.init(denoise_key, term, noisy, jnp.ones(1, jnp.int32)),
        )

    def errors(
        self, params: Tree, keys: Array, context: Array, target: Array, typical: Tree
    ) -> tuple[Array, Array]:
        draws = draw(self.config, keys, context.shape[1])
        term = self.run(self._from_context.apply, params, context)
        error = self._error(params, term, target, draws.level, draws.training_noise)
        kappa = jnp.full((1, 1, 1), self.config.kappa)
        if self.config.kappa_rule == "adaptive":
            expected, error = adaptive_kappa.expectation(params["expected_error"], context, error)
            kappa = adaptive_kappa.level(self.config.kappa, expected, typical)
        frozen = jax.lax.stop_gradient((params, term))
        return error, self._error(*frozen, target, kappa, draws.reward_noise)

    def _error(self, params: Tree, term: Array, target: Array, level: Array, noise: Array) -> Array:
        """Noises the target by equation 1, and reconstructs it by equation 3."""
        kept = jnp.exp(level * math.log1p(-self.config.noise_beta))[..., None]
        noisy = jnp.sqrt(kept) * target + jnp.sqrt(1 - kept) * noise
        output = self.run(self._denoise.apply, params, term, noisy, level)
        if self.config.denoiser_output == "latent":
            return prediction_error(output, target)
        # Equation 3's division by sqrt(kept) is left out: the error ignores length.
        return prediction_error(noisy - jnp.sqrt(1 - kept) * output, target)
