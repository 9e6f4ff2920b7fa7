"""One step of acting, on the device, for every kind of environment."""

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.envs import noise
from blade_tpu.networks.agent import Agent
from blade_tpu.types import NOOP, Array, Tree


class ActorState(struct.PyTreeNode):
    """The state before an observation, with one row for each environment.

    Attributes:
        key: Fixed. With `clock` it gives all randomness, so an observation that ends one
            sequence and starts the next has the same noise in both.
        clock: Steps taken.
        pattern_step: When the pixel noise was last drawn.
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

    observation: Array
    previous_action: Array


def initial_state(agent: Agent, keys: Array) -> ActorState:
    def zeros() -> Array:  # Separate buffers, because they are donated.
        return jnp.zeros(len(keys), jnp.int32)

    history = jnp.zeros((len(keys), agent.config.history_size))
    return ActorState(keys, zeros(), zeros(), history, zeros(), zeros())


def random_words(state: ActorState, clock: Array) -> Array:
    """Three uint32 for each environment and step: for the policy, stickiness and doors. [B, 3]."""
    keys = jax.vmap(jax.random.fold_in)(state.key, 2 * clock)
    return jax.vmap(lambda key: jax.random.bits(key, (3,)))(keys)


def perceive(
    agent: Agent, state: ActorState, observation: Array, first: Array
) -> tuple[Percept, Array]:
    """Returns the percept, and the step at which its pixel noise was drawn."""
    config = agent.config
    drawn = noise.pattern_step(config, state.pattern_step, state.clock, first, state.executed)
    keys = jax.vmap(jax.random.fold_in)(state.key, 2 * drawn + 1)
    add_noise = jax.vmap(lambda *args: noise.noisy_observation(config, agent.spec, *args))
    return Percept(add_noise(observation, keys), jnp.where(first, NOOP, state.chosen)), drawn


def uniform(words: Array) -> Array:
    """uint32 -> [0, 1)."""
    return (words >> 8).astype(jnp.float32) / 2**24


def after(
    agent: Agent, state: ActorState, first: Array, drawn: Array, chosen: Array, stickiness: Array
) -> ActorState:
    """The state once an action is chosen. `stickiness` is uniform, and `drawn` is `perceive`'s."""
    last_executed = jnp.where(first, NOOP, state.executed)
    executed = noise.executed_action(agent.config, chosen, last_executed, stickiness)
    return state.replace(
        clock=state.clock + 1, pattern_step=drawn, chosen=chosen, executed=executed
    )


def act(
    agent: Agent, params: Tree, state: ActorState, observation: Array, first: Array, words: Array
) -> tuple[ActorState, Percept, Array]:
    """Returns the next state, whose `executed` is the action to take, the percept and logits.

    `words` are the `random_words` of this step.
    """
    percept, drawn = perceive(agent, state, observation, first)
    history, logits = agent.step(
        params, state.history, percept.observation, percept.previous_action, first
    )
    thresholds = jnp.cumsum(jax.nn.softmax(logits), -1)[:, :-1]
    chosen = jnp.sum(uniform(words[:, :1]) >= thresholds, -1)
    state = after(agent, state, first, drawn, chosen, uniform(words[:, 1]))
    return state.replace(history=history), percept, logits
