"""One step of acting, on the device, for every kind of environment."""

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.envs import catalog
from blade_tpu.envs.noises.none import Noise
from blade_tpu.networks.agent import Agent
from blade_tpu.spaces.actions import uniform
from blade_tpu.types import Array, Tree


class ActorState(struct.PyTreeNode):
    """The state before an observation, with one row for each environment.

    Attributes:
        key: Fixed. With `clock` it gives all randomness, so an observation that ends one
            sequence and starts the next has the same noise in both.
        clock: Steps taken.
        pattern_step: When the observation's noise was last drawn.
        history: b_{t-1}, [B, M].
        chosen: The last action of the policy.
        executed: The last action of the environment. It differs when an action sticks.
    """

    key: Array
    clock: Array
    pattern_step: Array
    history: Array
    chosen: Array
    executed: Array


class Percept(struct.PyTreeNode):
    """What the agent is given: the noisy observation and its own last action."""

    observation: Tree
    previous_action: Array


def random_words(state: ActorState, clock: Array) -> Array:
    """Three uint32 for each environment and step: for the policy, noise and world, [B, 3]."""
    keys = jax.vmap(jax.random.fold_in)(state.key, 2 * clock)
    return jax.vmap(lambda key: jax.random.bits(key, (3,)))(keys)


class Actor:
    """An agent under a noise, by default its run's. Arrays have one row for each environment."""

    def __init__(self, agent: Agent, noise: Noise | None = None) -> None:
        self.agent, self.config, self.actions = agent, agent.config, agent.spec.actions
        self.noise = noise or catalog.noise(agent.config)
        self.noise.measure()

    def initial_state(self, keys: Array) -> ActorState:
        count, noops = len(keys), self.actions.noops  # Separate buffers, because they are donated.
        clock, drawn = jnp.zeros(count, jnp.int32), jnp.zeros(count, jnp.int32)
        history = jnp.zeros((count, self.config.history_size))
        return ActorState(keys, clock, drawn, history, noops(count), noops(count))

    def perceive(
        self, state: ActorState, observation: Array, first: Array
    ) -> tuple[Percept, Array]:
        """Returns the percept, and the step at which its noise was drawn."""
        redraw = first | jax.vmap(self.noise.redraws)(state.chosen, state.executed)
        drawn = jnp.where(redraw, state.clock, state.pattern_step)
        keys = jax.vmap(jax.random.fold_in)(state.key, 2 * drawn + 1)
        seen = jax.vmap(self.noise.observation)(observation, keys)
        return Percept(seen, self.actions.where(first, 0, state.chosen)), drawn

    def choose(
        self, params: Tree, state: ActorState, percept: Percept, first: Array, word: Array
    ) -> tuple[ActorState, Array, Array]:
        """Returns the state with its new `history` and `chosen`, the logits, and which are sure."""
        history, logits = self.agent.step(
            params, state.history, percept.observation, percept.previous_action, first
        )
        chosen = self.actions.sample(logits, word)
        return state.replace(history=history, chosen=chosen), logits, jnp.zeros_like(first)

    def act(
        self, params: Tree, state: ActorState, observation: Array, first: Array, words: Array
    ) -> tuple[ActorState, Percept, Array]:
        """Returns the next state, whose `executed` is the action to take, the percept and logits.

        `words` are the `random_words` of this step.
        """
        percept, drawn = self.perceive(state, observation, first)
        state, logits, sure = self.choose(params, state, percept, first, words[:, 0])
        before = self.actions.where(first, 0, state.executed)
        noisy = jax.vmap(self.noise.executed)(state.chosen, before, uniform(words[:, 1]))
        executed = self.actions.where(sure, state.chosen, noisy)
        state = state.replace(clock=state.clock + 1, pattern_step=drawn, executed=executed)
        return state, percept, logits
