"""A method with a setting and a memory: E3B's elliptical bonus (Henaff et al., 2022).

blade sweep --plugin=examples/elliptical.py --method=elliptical --ridge=0.1,1 --workdir=runs/e3b
"""

import dataclasses

import haiku as hk
import jax.numpy as jnp

import blade_tpu


class Elliptical(blade_tpu.Method):
    @dataclasses.dataclass
    class Settings:
        ridge: float = dataclasses.field(default=0.1, metadata={"help": "C starts as this x I."})

    def __init__(self, agent):
        super().__init__(agent)
        self.actions = agent.spec.actions
        self.inverse = hk.transform(lambda x: hk.nets.MLP([128, self.actions.width])(x))

    def init(self, key, encoder_params):
        pair = jnp.zeros(2 * self.config.latent_size)
        return {"encoder": encoder_params, "inverse": self.inverse.init(key, pair)}, {}

    def initial_memory(self):
        return jnp.eye(self.config.latent_size) / self.config.ridge  # The inverse of C.

    def step(self, inverse, latent):
        u = inverse @ latent
        return inverse - jnp.outer(u, u) / (1 + latent @ u), latent @ u  # Sherman-Morrison.

    def loss_and_reward(self, params, state, keys, batch, features):
        latent = self.agent.encoder.apply(params["encoder"], batch.steps.observation)
        pairs = jnp.concatenate([latent[:-1], latent[1:]], -1)
        guess = self.inverse.apply(params["inverse"], None, pairs)
        loss = jnp.mean(self.actions.guess_error(guess, batch.action) * batch.valid)
        bonus, memory = features.episodes.scan(self.step, latent)
        return blade_tpu.Curiosity(bonus, {"inverse_loss": loss}, state, memory=memory)


blade_tpu.register("elliptical", Elliptical)
