"""Makes one environment, and plays it at random to see what it gives."""

import functools
from typing import Any, NamedTuple

import numpy as np

from blade_tpu.envs.pools import native

_STEPS = 64


class Survey(NamedTuple):
    """`seen` are batches of one observation. `own_limit` is 0 where each episode sets its own."""

    observation_space: Any
    action_space: Any
    own_limit: int
    seen: list[Any]
    info_keys: list[str]


@functools.lru_cache(16)
def survey(task: str, env_kwargs: str) -> Survey:
    native.check_arguments(task, env_kwargs)
    pool = native.make(task, env_kwargs, [0])
    pool.action_space.seed(0)
    observation, info = pool.reset()
    seen = [pool.step(np.array([pool.action_space.sample()]))[0] for _ in range(_STEPS)]
    return Survey(
        pool.observation_space,
        pool.action_space,
        pool.config["max_episode_steps"],
        [observation, *seen],
        sorted(name for name, value in info.items() if isinstance(value, np.ndarray)),
    )
