"""Random Network Distillation (appendix C): reward the error in imitating a fixed encoder."""

import jax
import jax.numpy as jnp

from blade_tpu.explorers.method import Method
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


def squared_error(predicted: Array, target: Array) -> Array:
    """|| predicted - sg(target) ||^2 over the last axis."""
    return jnp.sum(jnp.square(predicted - jax.lax.stop_gradient(target)), -1)


class Rnd(Method):
    """The parameters are the predictor, and the state is the fixed network."""

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        predictor_key, fixed_key = jax.random.split(key)
        return self.agent.encoder.init(predictor_key), self.agent.encoder.init(fixed_key)

    def errors(self, predictor: Tree, fixed: Tree, batch: Batch) -> tuple[Array, Array]:
        """For every observation: the error, [T + 1, B], and the fixed network's latent."""
        encode, seen = self.agent.encoder.apply, batch.steps.observation
        target = encode(jax.lax.stop_gradient(fixed), seen)
        return squared_error(encode(predictor, seen), target), target

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """The loss covers every observation. Transition t is scored on observation t + 1."""
        error, fixed = self.errors(params, state, batch)
        return Curiosity(error[1:], {"rnd_loss": error.mean()}, state, latents=fixed)
