"""Any Gymnasium environment with discrete actions and image or vector observations."""

import contextlib
import functools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from blade_tpu.config import Config
from blade_tpu.envs.host import HostEnvs
from blade_tpu.errors import InputError
from blade_tpu.spaces import Discrete
from blade_tpu.types import EnvSpec, TimeStep


def _make(config: Config, **options: Any) -> gymnasium.Env[Any, Any]:
    """One environment, whose observations are [H, W, C] bytes or a flat vector."""
    try:
        env = gymnasium.make(config.env.partition(":")[2], **options)
    except (gymnasium.error.Error, ModuleNotFoundError) as error:
        raise InputError(f"--env={config.env}: {error}") from None
    if not isinstance(env.action_space, spaces.Discrete):
        raise InputError(f"--env={config.env} has actions {env.action_space}. Use Discrete ones.")
    env = wrappers.TimeLimit(env, config.episode_steps)
    space = env.observation_space
    if isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3):
        return wrappers.ReshapeObservation(env, (*space.shape, 1)[:3])
    if not space.is_np_flattenable:
        raise InputError(f"--env={config.env} has observations {space}. Use images or vectors.")
    return wrappers.FlattenObservation(env)


class Gym(HostEnvs):
    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        with contextlib.closing(_make(config)) as env:
            actions = Discrete(int(spaces.flatdim(env.action_space)))
            return EnvSpec(env.observation_space.shape or (), actions)

    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        super().__init__(config, seeds)
        options = {"render_mode": "rgb_array"} if render else {}
        self._seeds: list[int | None] = list(seeds)
        self._dtype = self.spec(config).observation_dtype
        self._envs = gymnasium.vector.SyncVectorEnv(
            [functools.partial(_make, config, **options)] * len(seeds),
            autoreset_mode=gymnasium.vector.AutoresetMode.NEXT_STEP,
        )
        self._first_action = getattr(self._envs.single_action_space, "start")  # noqa: B009

    def reset(self) -> TimeStep:
        observation, _ = self._envs.reset(seed=self._seeds)
        return self.timestep(np.asarray(observation, self._dtype))

    def step(self, actions: np.ndarray) -> TimeStep:
        observation, reward, terminal, truncated, _ = self._envs.step(actions + self._first_action)
        return self.timestep(np.asarray(observation, self._dtype), reward, terminal, truncated)

    def render(self) -> np.ndarray:
        try:
            return np.asarray(self._envs.envs[0].render())
        except gymnasium.error.DependencyNotInstalled as error:
            raise InputError(f"--video: {error}") from None

    def close(self) -> None:
        self._envs.close()
