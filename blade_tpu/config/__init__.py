"""Settings: how they are declared, which components bring them, and how they merge."""

from blade_tpu.config.merge import Config

__all__ = ["Config"]
