"""The paper's actionable noise (section 3): pixel noise that only a no-op redraws."""

from blade_tpu.envs.noises.pixel import Pixel
from blade_tpu.types import Array


class Actionable(Pixel):
    def redraws(self, executed: Array) -> Array:
        return self.spec.actions.is_noop(executed)
