"""The paper's actionable noise (section 3): pixel noise that only a no-op redraws."""

from blade_tpu.config import Config
from blade_tpu.envs.noises.pixel import Pixel
from blade_tpu.types import Array, EnvSpec


class Actionable(Pixel):
    def __init__(self, config: Config, spec: EnvSpec) -> None:
        super().__init__(config, spec)
        self.require(not spec.actions.is_continuous, "a discrete no-op")

    def redraws(self, chosen: Array, executed: Array) -> Array:
        return (executed == 0).all()
