"""Observation encoders f: O -> R^N (appendix B.1)."""

import functools

import haiku as hk
import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.errors import InputError
from blade_tpu.networks import kernels as kernel_sets
from blade_tpu.networks.chunks import map_chunks
from blade_tpu.networks.dense import linear
from blade_tpu.networks.kernels import Kernels
from blade_tpu.networks.precision import compute_dtype, run_in
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Background, EnvSpec, Tree

_SMALLEST_NATURE_IMAGE = 36
# Frames whose activations fit in a CPU core's cache together.
_CHUNK_FRAMES = {"resnet": 2, "nature": 8}


def _conv_params(
    name: str, taps: int, x: Array, outputs: int, gain: float = 1
) -> tuple[Array, Array]:
    shape, init = (taps, taps, x.shape[-1], outputs), hk.initializers.VarianceScaling(gain)
    weights = hk.get_parameter(f"{name}_w", shape, init=init)
    bias = hk.get_parameter(f"{name}_b", (outputs,), init=jnp.zeros)
    return weights.astype(x.dtype), bias.astype(x.dtype)


class ResNetUnit(hk.Module):
    """A convolution, a max-pool, two residual blocks and GroupNorm with one group."""

    def __call__(self, x: Array, channels: int, kernels: Kernels) -> Array:
        weights, bias = _conv_params("entry", 3, x, channels)
        # The bias commutes with the maximum, and costs a quarter after it.
        x = kernels.max_pool(kernels.conv_same(x, weights)) + bias
        for block in range(2):
            y = x
            for layer in range(2):
                weights, bias = _conv_params(f"block{block}_conv{layer}", 3, y, channels)
                y = kernels.conv_same(jax.nn.relu(y), weights) + bias
            x = x + y
        scale = hk.get_parameter("norm_scale", (channels,), init=jnp.ones)
        offset = hk.get_parameter("norm_offset", (channels,), init=jnp.zeros)
        return (kernels.standardise(x.astype(jnp.float32)) * scale + offset).astype(x.dtype)


def _resnet(x: Array, kernels: Kernels) -> Array:
    for channels in (16, 32, 32):
        x = ResNetUnit(name="unit")(x, channels, kernels)
    return jax.nn.relu(x)


class Nature(hk.Module):
    """The three convolutions of DQN."""

    def __call__(self, x: Array, kernels: Kernels) -> Array:
        for layer, (taps, stride, channels) in enumerate([(8, 4, 32), (4, 2, 64), (3, 1, 64)]):
            weights, bias = _conv_params(f"conv{layer}", taps, x, channels, gain=2)
            x = jax.nn.relu(kernels.conv_valid(x, weights, stride) + bias)
        return x


def check_torso(config: Config, spec: EnvSpec) -> None:
    shape = spec.observation_shape
    smallest = _SMALLEST_NATURE_IMAGE if config.torso == "nature" else 1
    if config.torso != "mlp" and (len(shape) != 3 or min(shape[:2]) < smallest):
        raise InputError(
            f"--torso={config.torso} needs images of at least {smallest}x{smallest}, but "
            f"{config.env} has observations of shape {shape}. Use --torso=mlp."
        )


class Encoder:
    """A torso and a linear layer, from observations [..., *shape] to float32 latents [..., N]."""

    def __init__(self, config: Config, spec: EnvSpec, platform: str) -> None:
        self._spec, self._dtype = spec, compute_dtype(config, platform)
        kernels = kernel_sets.for_platform(platform)
        self._chunk = _CHUNK_FRAMES.get(config.torso) if kernels.chunked else None

        def torso(observations: Array, background: Background | None) -> Array:
            x = observations.astype(self._dtype)
            if observations.dtype == jnp.uint8:
                x = x / 255 if background is None else (x - background.mean) / background.deviation
            if config.torso == "mlp":
                return jax.nn.relu(linear("hidden", hk.Flatten()(x), config.mlp_size))
            return hk.Flatten()((_resnet if config.torso == "resnet" else Nature())(x, kernels))

        self._torso = network(torso)
        self._projection = network(lambda x: linear("latent", x, config.latent_size))

    def init(self, key: Array) -> Tree:
        torso_key, projection_key = jax.random.split(key)
        blank = jnp.zeros((1, *self._spec.observation_shape), self._spec.observation_dtype)
        torso = self._torso.init(torso_key, blank, None)
        width = jax.eval_shape(self._torso.apply, torso, blank, None).shape
        projection = self._projection.init(projection_key, jnp.zeros(width))
        params = {"torso": torso, "projection": projection}
        if self._spec.background is not None:  # Never trained. Here, it is saved with the weights.
            params["background"] = self._spec.background
        return jax.tree.map(jnp.float32, params)

    def apply(self, params: Tree, observations: Array) -> Array:
        leading = observations.shape[: -len(self._spec.observation_shape)]
        # GroupNorm takes only the first axis as the batch.
        frames = observations.reshape(-1, *self._spec.observation_shape)

        def encode(params: Tree, frames: Array) -> Array:
            background = jax.lax.stop_gradient(params.get("background"))
            torso = functools.partial(self._torso.apply, params["torso"], background=background)
            flat = map_chunks(torso, frames, self._chunk)
            return self._projection.apply(params["projection"], flat)

        return run_in(self._dtype, encode, params, frames).reshape(*leading, -1)
