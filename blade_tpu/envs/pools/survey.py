"""Makes one environment, and plays it at random to see what it gives."""

import functools
from typing import Any, NamedTuple

import numpy as np

from blade_tpu.envs.pools import native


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
    results = native.random_play(pool)
    info = results[0][-1]
    return Survey(
        pool.observation_space,
        pool.action_space,
        pool.config["max_episode_steps"],
        [result[0] for result in results],
        sorted(name for name, value in info.items() if isinstance(value, np.ndarray)),
    )
