"""The V-MPO policy loss, on RLax."""

import jax
import jax.numpy as jnp
import rlax
from flax import struct

from blade_tpu.config import Config
from blade_tpu.spaces.actions import PolicyTerms
from blade_tpu.types import AXIS, Array, Scalars, Tree

SMALLEST_MULTIPLIER = 1e-8


class Multipliers(struct.PyTreeNode):
    """V-MPO's Lagrange multipliers, eta and alpha, and a second alpha for a Gaussian's spread."""

    temperature: Array
    kl: Array
    spread_kl: Tree = None

    @classmethod
    def initial(cls, config: Config, is_continuous: bool) -> "Multipliers":
        alpha = jnp.float32(config.initial_kl_multiplier)
        return cls(jnp.float32(config.initial_temperature), alpha, alpha if is_continuous else None)

    def projected(self) -> "Multipliers":
        """Below RLax's clip a multiplier would get no gradient, and stay there for ever."""
        return jax.tree.map(lambda value: jnp.maximum(value, SMALLEST_MULTIPLIER), self)


def losses(
    config: Config, multipliers: Multipliers, terms: PolicyTerms, advantage: Array, valid: Array
) -> tuple[Scalars, Scalars]:
    """Returns this device's losses and metrics. Top-k and the weights span all devices.

    Args:
        config: Gives the bounds and weights.
        multipliers: Get their gradients from the dual losses alone.
        terms: Of the online policy, each [T, B].
        advantage: Normalised, [T, B]. Gets no gradient.
        valid: [T, B].
    """
    mask = valid.astype(jnp.float32)
    advantage = jax.lax.stop_gradient(advantage)
    # RLax counts a masked step as advantage 0 when it guards exp() against overflow. Moving the
    # best real advantage to 0 keeps the weights from all underflowing at a tiny temperature.
    best = jax.lax.pmax(jnp.max(advantage, where=valid, initial=-jnp.inf), AXIS)
    best = jnp.where(best == -jnp.inf, 0, best)

    log_probability, entropy, kl, barrier, spread_kl = terms
    constraints = [(kl, rlax.LagrangePenalty(multipliers.kl, config.kl_bound))]
    if spread_kl is not None:
        penalty = rlax.LagrangePenalty(multipliers.spread_kl, config.spread_kl_bound)
        constraints.append((spread_kl, penalty))
    _, parts = rlax.vmpo_loss(
        sample_log_probs=log_probability,
        advantages=advantage - best,
        temperature_constraint=rlax.LagrangePenalty(
            multipliers.temperature, config.temperature_bound
        ),
        kl_constraints=constraints,
        restarting_weights=mask,
        top_k_fraction=config.top_k_fraction,
        axis_name=AXIS,
    )
    named = {
        "policy_loss": jnp.mean(parts.policy_loss),
        "temperature_loss": parts.temperature_loss + best,
        "kl_loss": jnp.mean(parts.kl_loss * mask),
        "kl_multiplier_loss": jnp.mean(parts.alpha_loss * mask),
        "entropy_loss": -config.entropy_weight * jnp.mean(entropy * mask),
    }
    if config.barrier_weight:
        named["barrier_loss"] = config.barrier_weight * jnp.mean(barrier * mask)
    metrics = {
        "entropy": jnp.mean(entropy),
        "kl": jnp.mean(kl),
        "temperature": multipliers.temperature,
        "kl_multiplier": multipliers.kl,
    }
    if spread_kl is not None:
        metrics |= {"spread_kl": jnp.mean(spread_kl), "spread_kl_multiplier": multipliers.spread_kl}
    return named, metrics
