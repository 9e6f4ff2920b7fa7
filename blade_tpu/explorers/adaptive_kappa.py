"""BLaDE with a kappa for each state (section 4): leak more where the future is hard to predict."""

import jax
import jax.numpy as jnp

from blade_tpu.explorers.blade import Blade
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

_HIDDEN_SIZE = 64
_EPSILON = 1e-8


def level(highest: int, expected: Array, typical: Array) -> Array:
    """kappa^(u_mean / (u + u_mean)): kappa where no error u is expected, and 1 where much is."""
    exponent = (typical + _EPSILON) / (jnp.maximum(expected, 0) + typical + _EPSILON)
    return jnp.round(highest**exponent).astype(jnp.int32)


def _expected_error(context: Array) -> Array:
    return linear("expected", jax.nn.relu(linear("hidden", context, _HIDDEN_SIZE)), 1)[..., 0]


class AdaptiveKappa(Blade):
    """A small network learns the training error to expect from each context.

    It never sees the outcome, so a surprise in a calm place keeps its high kappa, and its reward.
    """

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._expected = network(_expected_error)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        params, state = super().init(key, encoder_params)
        head: Tree = self._expected.init(
            jax.random.fold_in(key, 2), jnp.zeros((1, self.config.history_size))
        )
        params["predictor"]["expected_error"] = head["~"]
        return params, state | {"typical_error": jnp.float32(1)}

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        predictor = params["predictor"] | {"typical": {"error": state["typical_error"]}}
        result = super().loss_and_reward(
            params | {"predictor": predictor}, state, keys, batch, features
        )
        if not features.training:
            return result
        loss = jax.lax.pmean(jax.lax.stop_gradient(result.losses["world_model_loss"]), AXIS)
        typical = loss / (self.config.world_model_weight + _EPSILON)
        return result.replace(state=result.state | {"typical_error": typical})

    def reward_level(self, params: Tree, context: Array, error: Array) -> tuple[Array, Array]:
        head = {"~": params["expected_error"]}
        expected = self._expected.apply(head, jax.lax.stop_gradient(context))
        misfit = jnp.square(expected - jax.lax.stop_gradient(error))
        # The misfit adds its gradient but not its value, so that the loss stays the mean error.
        trained = error + misfit - jax.lax.stop_gradient(misfit)
        return level(self.config.kappa, expected, params["typical"]["error"]), trained
