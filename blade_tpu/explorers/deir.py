"""DEIR (Wan et al., 2023): new observations, over how far the trajectories before them differ."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp

from blade_tpu.explorers import episodic
from blade_tpu.explorers.method import Method
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.dense import linear
from blade_tpu.networks.gru import GRU
from blade_tpu.networks.predictor import PredictorSettings
from blade_tpu.networks.transform import network
from blade_tpu.types import AXIS, Array, Batch, Curiosity, Features, Tree

_SAME = 1e-6  # A squared distance between latents that only rounding explains.


class Memory(episodic.Memory):
    """A row is an observation's latent, and the GRU's state before it. `history` is the last."""

    history: Any = None


class Deir(Method):
    @dataclasses.dataclass(frozen=True)
    class Settings(episodic.EpisodicSettings, PredictorSettings):
        pass

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        config = agent.config

        def discriminate(
            history: Array, latent: Array, fake: Array, action: Array, restarts: Array
        ) -> tuple[Array, Array]:
            """Returns the states before each observation, and logits of the real and the fake."""
            gru = GRU(config.history_size, "trajectory")
            projected = gru.project(jnp.concatenate([latent, fake]))

            def step(state: Array, inputs: tuple[Array, Array]) -> tuple[Array, Tree]:
                before = jnp.where(inputs[1][:, None], 0, state)
                after = gru.step(before, inputs[0])
                return after, (before, after)

            before, after = jax.lax.scan(step, history, (projected[: len(latent)], restarts))[1]
            following = jnp.stack([after[1:], gru.step(after[:-1], projected[len(latent) :])])
            now = jnp.concatenate([after[:-1], agent.spec.actions.as_vector(action)], -1)
            x = linear("now", now, config.predictor_size)
            x += linear("next", following, config.predictor_size, bias=False)
            x = linear("hidden", jax.nn.relu(jax.nn.standardize(x)), config.predictor_size)
            return before, linear("logit", jax.nn.relu(jax.nn.standardize(x)), 1)[..., 0]

        self._discriminate = network(discriminate)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        keys, latent = jax.random.split(key), jnp.zeros((2, 1, self.config.latent_size))
        history, action = jnp.zeros((1, self.config.history_size)), self.agent.spec.actions.noops
        inputs = history, latent, latent[1:], action(1, 1), jnp.zeros((2, 1), bool)
        discriminator = self._discriminate.init(keys[1], *inputs)
        return {"encoder": self.agent.encoder.init(keys[0]), "discriminator": discriminator}, {}

    def initial_memory(self) -> Tree:
        slots, size = self.config.memory_slots, self.config.history_size
        return Memory.empty(slots, self.config.latent_size + size, history=jnp.zeros(size))

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        """Equation 4. A fake next observation is any other in the batch, over all devices."""
        memory, restarts = features.episodes.memory, features.episodes.restarts
        latent = self.agent.encoder.apply(params["encoder"], batch.steps.observation)
        latent = jax.nn.relu(jax.nn.standardize(latent))
        pool = jax.lax.collapse(jax.lax.all_gather(latent, AXIS, axis=1, tiled=True), 0, 2)
        draw = jax.vmap(lambda x: jax.random.randint(x, (len(latent) - 1,), 0, len(pool)), 0, 1)
        fake = pool[draw(keys)]
        history, (real_logit, fake_logit) = self._discriminate.apply(
            params["discriminator"], memory.history, latent, fake, batch.action, restarts
        )
        differs = jnp.square(fake - latent[1:]).sum(-1) > _SAME
        errors = jax.nn.softplus(-real_logit) + jax.nn.softplus(fake_logit) * differs

        rows, split = jnp.concatenate([latent, history], -1), self.config.latent_size
        before = episodic.earlier(memory, rows, restarts)
        apart = jnp.sqrt(before.squared_distances(slice(split, None)))
        return Curiosity(
            # The authors add 1e-6, which would magnify the rounding in distances from products.
            before.least(before.squared_distances(slice(split)) / (apart + 1e-3)),
            {"discriminator_loss": jnp.mean(errors * batch.valid) / 2},
            state,
            latents=latent,
            memory=episodic.remembered(memory, rows, restarts, keys).replace(history=history[-1]),
        )
