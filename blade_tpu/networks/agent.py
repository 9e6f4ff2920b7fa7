"""The recurrent agent of appendix B: encoder, closed-loop GRU, policy and value heads."""

import copy

import jax
import jax.numpy as jnp

from blade_tpu.config import Config
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.dense import linear
from blade_tpu.networks.encoder import Encoder
from blade_tpu.networks.gru import GRU
from blade_tpu.networks.transform import network
from blade_tpu.types import Array, EnvSpec, Features, Tree


class Agent:
    """Pure functions of a parameter dict. Actors and the learner share `unroll`."""

    def __init__(self, config: Config, spec: EnvSpec, backend: Backend) -> None:
        self.config, self.spec, self.backend = config, spec, backend
        self.encoder = Encoder(config, spec, backend)

        def core(history: Array, latent: Array, previous_action: Array, first: Array) -> Array:
            gru = GRU(config.history_size, "closed_loop", config.gru_norm == "layer")
            action = spec.actions.embedding(config.action_size)(previous_action)
            projected = gru.project(jnp.concatenate([latent, action], -1))

            def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
                state = gru.step(jnp.where(inputs[1][:, None], 0, state), inputs[0])
                return state, state

            return jax.lax.scan(step, history, (projected, first))[1]

        def hidden(history: Array) -> Array:
            return jax.nn.relu(linear("hidden", history, config.head_size))

        def policy(history: Array) -> Array:
            # Zero weights start every run from the uniform policy.
            return linear("logits", hidden(history), spec.actions.num_parameters, scale=0)

        self._core, self._policy, self._value_hidden = (
            network(function) for function in (core, policy, hidden)
        )

    def seeing(self, statistics: Tree) -> "Agent":
        """This agent, with an encoder that standardises its inputs by `statistics`."""
        agent = copy.copy(self)
        agent.encoder = self.encoder.seeing(statistics)
        return agent

    def init(self, key: Array) -> Tree:
        keys = jax.random.split(key, 4)
        history = jnp.zeros((1, self.config.history_size))
        latent = jnp.zeros((1, 1, self.config.latent_size))
        action, first = self.spec.actions.noops(1, 1), jnp.ones((1, 1), bool)
        return {
            "encoder": self.encoder.init(keys[0]),
            "core": self._core.init(keys[1], history, latent, action, first),
            "policy": self._policy.init(keys[2], history),
            "value_hidden": self._value_hidden.init(keys[3], history),
        }

    def unroll(
        self, params: Tree, history: Array, observation: Array, previous_action: Array, first: Array
    ) -> Features:
        """b_t = h(b_{t-1}, a_{t-1}, f(o_t)), with b_{t-1} = 0 at an episode's first step.

        `history` is [B, M]. The other arrays lead with [T, B].
        """
        latent = self.encoder.apply(params["encoder"], observation)
        histories = self._core.apply(params["core"], history, latent, previous_action, first)
        return Features(latent, histories)

    def step(
        self, params: Tree, history: Array, observation: Array, previous_action: Array, first: Array
    ) -> tuple[Array, Array]:
        """`unroll` for one step, whose arrays lead with [B]. Returns b_t and the logits.

        `params` are the learner's `target_params`, which bring their statistics.
        """
        inputs = jax.tree.map(lambda x: x[None], (observation, previous_action, first))
        with self.backend.products():
            history = self.seeing(params["statistics"]).unroll(params, history, *inputs).history[0]
            return history, self.logits(params, history)

    def logits(self, params: Tree, history: Array) -> Array:
        """[..., M] -> [..., A]."""
        return self._policy.apply(params["policy"], history)

    def value_hidden(self, params: Tree, history: Array) -> Array:
        """The value head's hidden layer. PopArt owns the linear layer that follows."""
        return self._value_hidden.apply(params["value_hidden"], history)
