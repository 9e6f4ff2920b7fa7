"""No curiosity: plain V-MPO."""

import jax.numpy as jnp

from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class NoCuriosity:
    def __init__(self, agent: Agent) -> None:
        del agent

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        return {}, {}

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        return Curiosity(jnp.zeros(batch.action.shape), {}, state)

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        return state
