"""The observation encoder f: O -> R^N (appendix B.1)."""

import copy
from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.errors import InputError
from blade_tpu.networks import inputs
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.chunks import map_chunks
from blade_tpu.networks.dense import linear
from blade_tpu.networks.torsos.mlp import Mlp
from blade_tpu.networks.torsos.nature import Nature
from blade_tpu.networks.torsos.small import Small
from blade_tpu.networks.torsos.torso import Torso
from blade_tpu.networks.transform import network
from blade_tpu.spaces.observations import GRID, Part, joined, map_parts, split
from blade_tpu.types import Array, EnvSpec, Statistics, Tree

_BY_SIZE: dict[str, Any] = {"nature": Nature, "small": Small, "mlp": Mlp}


def _by_size(part: Part) -> str:
    return next(name for name, torso in _BY_SIZE.items() if torso.suits(part))


def suitable_torso(main: Part) -> str:
    return "cells" if main.kind == GRID else _by_size(main)


class Encoder:
    """A torso for each part and a linear layer, from observations to float32 latents [..., N].

    `--torso` takes the main part, and every other that it suits.
    """

    def __init__(self, config: Config, spec: EnvSpec, backend: Backend) -> None:
        self._parts, self._backend, chosen = spec.parts, backend, config.components["torso"]
        if not chosen.suits(spec.main):
            side = chosen.smallest_image
            raise InputError(
                f"--torso={config.torso} needs images of at least {side}x{side}, but "
                f"{config.env} gives {spec.main}. Use --torso={suitable_torso(spec.main)}."
            )

        def torso_of(part: Part) -> Torso:
            torso = chosen if chosen.suits(part) else _BY_SIZE[_by_size(part)]
            return torso(config, backend.kernels)

        self._torsos = map_parts(torso_of, spec.parts)
        self._statistics: Tree = None
        self._projection = network(lambda x: linear("latent", x, config.latent_size))

    def seeing(self, statistics: Tree) -> "Encoder":
        """This encoder, with inputs that are standardised by the run's `statistics`."""
        encoder = copy.copy(self)
        encoder._statistics = statistics
        return encoder

    def init(self, key: Array) -> Tree:
        torso_key, projection_key = jax.random.split(key)
        count, params, width = len(self._parts), [], 0
        keys = jax.random.split(torso_key, count) if count > 1 else [torso_key]
        for part, torso, key in zip(
            self._parts, split(self._parts, self._torsos), keys, strict=True
        ):
            blank = jnp.zeros((1, *inputs.shape_of(part)), self._backend.dtype)
            params.append(network(torso).init(key, blank))
            width += jax.eval_shape(network(torso).apply, params[-1], blank).size
        projection = self._projection.init(projection_key, jnp.zeros((1, width)))
        return jax.tree.map(
            jnp.float32, {"torso": joined(self._parts, params), "projection": projection}
        )

    def apply(self, params: Tree, observations: Tree) -> Array:
        parts = self._parts
        leading = split(parts, observations)[0].shape[: -len(parts[0].shape)]
        statistics = self._statistics or joined(parts, [None] * len(parts))

        def encode(params: Tree) -> Array:
            trees = self._torsos, params["torso"], statistics, observations
            flat = jnp.concatenate(split(parts, map_parts(self._flat, parts, *trees)), -1)
            return self._projection.apply(params["projection"], flat)

        return self._backend.run(encode, params).reshape(*leading, -1)

    def _flat(
        self, part: Part, torso: Torso, params: Tree, statistics: Statistics | None, x: Array
    ) -> Array:
        def prepare(frames: Array) -> Array:
            return inputs.prepared(part, statistics, frames, self._backend.dtype)

        def features(frames: Array) -> Array:
            outputs = network(torso.of_frames).apply(params, part, prepare, frames)
            return outputs.reshape(len(frames), -1)

        chunk = torso.chunk_frames if self._backend.kernels.chunked else None
        # GroupNorm takes only the first axis as the batch.
        return map_chunks(features, x.reshape(-1, *part.shape), chunk)
