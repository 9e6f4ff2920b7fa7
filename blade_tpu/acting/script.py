"""Acts without a policy: a fixed route, and then uniformly random actions."""

from collections.abc import Sequence

import jax.numpy as jnp

from blade_tpu.acting.actor import Actor, ActorState, Percept
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Tree


class ScriptedActor(Actor):
    """Its frames depend on no network, and its history stays zero. No noise alters the route."""

    def __init__(self, agent: Agent, route: Sequence[int] = ()) -> None:
        super().__init__(agent)
        self._route = route

    def choose(
        self, params: Tree, state: ActorState, percept: Percept, first: Array, word: Array
    ) -> tuple[ActorState, Array, Array]:
        on_route = state.clock < len(self._route)
        scripted = jnp.array([*self._route, 0])[state.clock]
        chosen = jnp.where(on_route, scripted, self.actions.random(word))
        logits = jnp.zeros((len(word), self.actions.num_parameters))
        return state.replace(chosen=chosen), logits, on_route
