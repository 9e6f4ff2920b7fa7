"""Reward normalisation (appendix B.2) and mixing (section 3, appendix D)."""

import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.explorers.moments import EPSILON, Moments, updated, valid_mean
from blade_tpu.types import Array, Scalars

KINDS = ("extrinsic", "intrinsic")


def initial_moments(config: Config) -> dict[str, Moments]:
    kinds = (*KINDS, "span") if config.reward_norm == "centred" else KINDS
    return {kind: Moments.initial() for kind in kinds}


def _centred(
    config: Config, moments: dict[str, Moments], raw: dict[str, Array]
) -> tuple[dict[str, Array], dict[str, Array]]:
    """Returns each reward with mean 0, and what to divide it by, which a constant cannot shrink.

    A constant comes off the game's reward at every step, also those after a game over, which `span`
    counts there in one sum. So the best policy stays the same. Curiosity gets no such sum, and so
    gives no reason to put a game over off. Alone, it keeps its mean: the only reason to stay alive.
    """
    game, curiosity, span = (moments[kind].debiased for kind in (*KINDS, "span"))
    centred = {
        "extrinsic": raw["extrinsic"] - raw["span"] * game.mean / jnp.maximum(span.mean, 1),
        "intrinsic": raw["intrinsic"] - curiosity.mean * (config.regime == "mixed"),
    }
    return centred, {
        "extrinsic": jnp.sqrt(game.variance + jnp.square(game.mean) + EPSILON**4),
        "intrinsic": jnp.maximum(moments["intrinsic"].deviation, 0.01 * jnp.abs(curiosity.mean)),
    }


def mix(
    config: Config,
    moments: dict[str, Moments],
    raw: dict[str, Array],
    valid: Array,
    factor: Array | float = 1,
    terminal: Array | bool = False,
) -> tuple[Array, dict[str, Moments], Scalars]:
    """Returns (1 - gamma)(r_e / sigma_e + lambda r_i / sigma_i), new moments and metrics.

    The intrinsic regime has only (1 - gamma) r_i / sigma_i. `raw` has a reward [T, B] of each of
    `KINDS`. Lambda is `factor` x --intrinsic_weight.
    """
    raw = raw | {"span": jnp.where(terminal & valid, 1 / (1 - config.discount), 1)}
    moments = {x: updated(moments[x], raw[x], valid, config.reward_decay) for x in moments}
    if config.reward_norm == "centred":
        centred, scales = _centred(config, moments, raw)
        scaled = {kind: jnp.where(valid, centred[kind] / scales[kind], 0) for kind in KINDS}
    else:
        scaled = {kind: jnp.where(valid, raw[kind] / moments[kind].deviation, 0) for kind in KINDS}
        # Not shared with the line above: XLA would then round the division otherwise.
        scales = {kind: moments[kind].deviation for kind in KINDS}
    reward = scaled["intrinsic"]
    if config.regime == "mixed":
        reward = scaled["extrinsic"] + factor * config.intrinsic_weight * reward
    metrics = {}
    for kind in KINDS:
        metrics[f"{kind}_reward_raw"] = valid_mean(raw[kind], valid)
        metrics[f"{kind}_reward_normalised"] = valid_mean(scaled[kind], valid)
        metrics[f"{kind}_reward_deviation"] = scales[kind]
    return (1 - config.discount) * reward, moments, metrics
