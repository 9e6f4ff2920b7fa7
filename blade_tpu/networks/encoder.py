"""The observation encoder f: O -> R^N (appendix B.1)."""

import copy

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.chunks import map_chunks
from blade_tpu.networks.dense import linear
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, Background, EnvSpec, Tree


class Encoder:
    """A torso and a linear layer, from observations [..., *shape] to float32 latents [..., N]."""

    def __init__(self, config: Config, spec: EnvSpec, backend: Backend) -> None:
        self._spec, self._backend = spec, backend
        self._statistics: Background | None = None
        torso = config.components["torso"](config, spec.observation_shape, backend.kernels)
        self._chunk = torso.chunk_frames if backend.kernels.chunked else None
        self._torso = network(lambda x: torso(x).reshape(len(x), -1))
        self._projection = network(lambda x: linear("latent", x, config.latent_size))

    def seeing(self, statistics: Background | None) -> "Encoder":
        """This encoder, with inputs that are standardised by the run's `statistics`."""
        encoder = copy.copy(self)
        encoder._statistics = statistics
        return encoder

    def init(self, key: Array) -> Tree:
        torso_key, projection_key = jax.random.split(key)
        blank = jnp.zeros((1, *self._spec.observation_shape), self._backend.dtype)
        torso = self._torso.init(torso_key, blank)
        width = jax.eval_shape(self._torso.apply, torso, blank).shape
        projection = self._projection.init(projection_key, jnp.zeros(width))
        return jax.tree.map(jnp.float32, {"torso": torso, "projection": projection})

    def apply(self, params: Tree, observations: Array) -> Array:
        leading = observations.shape[: -len(self._spec.observation_shape)]
        # GroupNorm takes only the first axis as the batch.
        frames = observations.reshape(-1, *self._spec.observation_shape)

        def encode(params: Tree, still: Background | None, frames: Array) -> Array:
            def torso(frames: Array) -> Array:
                x = frames.astype(self._backend.dtype)
                if frames.dtype == jnp.uint8:
                    x = x / 255 if still is None else (x - still.mean) / still.deviation
                return self._torso.apply(params["torso"], x)

            flat = map_chunks(torso, frames, self._chunk)
            return self._projection.apply(params["projection"], flat)

        return self._backend.run(encode, params, self._statistics, frames).reshape(*leading, -1)
