"""blade_plus without its arrow loss, and with BLaDE's denoiser. See ablations.flags."""

import dataclasses
from typing import ClassVar

import jax

import blade_tpu
from blade_tpu.config.settings import Values
from blade_tpu.explorers.blade import Blade
from blade_tpu.explorers.blade_plus import BladePlus
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Array, Batch, Curiosity, Features, Tree


class Untaught(BladePlus):
    """Counts in latents that only the policy and the value train, with no allowance for noise."""

    preset: ClassVar[Values] = {"noise_margin": 0.0}

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        # An arrow that never learns would turn the counts off.
        trusted = state.replace(skill=jax.numpy.float32(100))
        return super().loss_and_reward(params, trusted, keys, batch, features).replace(losses={})


class WithDenoiser(BladePlus):
    """Multiplies the bonus by the root of the denoiser's error at level kappa."""

    preset: ClassVar[Values] = {
        "denoiser_output": "latent",
        "target_latents": "centred",
        "world_model_weight": 1,
    }

    @dataclasses.dataclass(frozen=True)
    class Settings(BladePlus.Settings, Blade.Settings):
        pass

    def __init__(self, agent: Agent) -> None:
        super().__init__(agent)
        self._blade = Blade(agent)

    def init(self, key: Array, encoder_params: Tree) -> tuple[Tree, Tree]:
        both = super().init(key, encoder_params), self._blade.init(key, encoder_params)
        return tuple(zip(*both, strict=True))

    def loss_and_reward(
        self, params: Tree, state: Tree, keys: Array, batch: Batch, features: Features
    ) -> Curiosity:
        bonus = super().loss_and_reward(params[0], state[0], keys, batch, features)
        error = self._blade.loss_and_reward(params[1], state[1], keys, batch, features)
        return bonus.replace(
            reward=bonus.reward * jax.lax.stop_gradient(error.reward) ** 0.5,
            losses=bonus.losses | error.losses,
            state=(bonus.state, error.state),
        )

    def next_state(self, state: Tree, encoder_params: Tree) -> Tree:
        return state[0], self._blade.next_state(state[1], encoder_params)


blade_tpu.register("untaught", Untaught)
blade_tpu.register("with_denoiser", WithDenoiser)
