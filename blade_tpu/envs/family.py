"""What every family of environments declares. Subclass `HostEnvs` or `DeviceEnv`."""

import abc
from typing import ClassVar

import numpy as np

from blade_tpu.config import Config
from blade_tpu.config.settings import Values
from blade_tpu.spaces.observations import Part
from blade_tpu.types import EnvSpec


class Family(abc.ABC):
    """Class methods describe an environment without making a group of them.

    Attributes:
        preset: Its defaults for other settings.
        on_device: Whether it steps on the learner's devices.
        may_be_continuous: Whether its actions can be.
        frames_per_step: How many of its own frames an action lasts.
        accelerator_envs: About how many environments keep accelerators busy, if over a batch.
    """

    preset: ClassVar[Values] = {}
    on_device = False
    may_be_continuous = True
    frames_per_step = 1
    accelerator_envs = 0

    @classmethod
    @abc.abstractmethod
    def spec(cls, config: Config) -> EnvSpec:
        """Without noise."""

    @classmethod
    def spelling(cls, env: str) -> str:
        """The one way to write this value of `--env`."""
        family, colon, rest = env.partition(":")
        return family.lower() + colon + rest

    @classmethod
    def resolved(cls, config: Config) -> Values:
        """Settings to store in place of those given, such as the text of a file."""
        return {}

    @classmethod
    def variant(cls, config: Config) -> Values:
        """Words for a figure's title. Runs that differ in them never share a figure."""
        return {}

    @classmethod
    def coverage_metric(cls, config: Config) -> str | None:
        """The metric that measures a run, where the score does not."""
        return None

    @classmethod
    def picture(cls, part: Part, array: np.ndarray) -> np.ndarray:
        """The main part of an observation, for a video."""
        return part.picture(array)
