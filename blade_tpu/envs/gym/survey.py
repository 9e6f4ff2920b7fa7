"""Makes one Gymnasium environment, and plays it at random to see what it gives."""

import contextlib
import copy
import functools
import json
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces, wrappers

from blade_tpu.envs.gym import player
from blade_tpu.errors import InputError
from blade_tpu.spaces import actions

_STEPS = 64


class Survey(NamedTuple):
    """What one environment showed.

    Attributes:
        make: Gives another, without Gymnasium's time limit.
        own_limit: That limit.
        seen: Observations.
        info_keys: Of every step.
        idle_action: One that is known to change nothing, as MiniGrid's `done`.
    """

    make: Callable[..., Any]
    own_limit: int | None
    observation_space: Any
    action_space: Any
    seen: list[Any]
    info_keys: set[str]
    idle_action: int | None
    has_position: bool


def is_byte_image(space: Any) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) in (2, 3)


def _flattened(make: Callable[..., Any], **options: Any) -> Any:
    return wrappers.FlattenObservation(make(**options))


def _first(source: Any, arguments: dict[str, Any]) -> tuple[Any, Callable[..., Any], int | None]:
    """An environment from an id or a factory, how to make more, and their registered limit."""
    try:
        if callable(source):
            env = source(**arguments)
            if not isinstance(env, gymnasium.Env):
                raise InputError(f"--env: the factory made {env!r}, not a gymnasium.Env.")
            return env, functools.partial(source, **arguments), None
        env = gymnasium.make(source, disable_env_checker=True, **arguments)
    except (gymnasium.error.Error, ImportError) as error:
        is_minigrid = isinstance(source, str) and "minigrid" in source.lower()
        hint = " With the minigrid extra, its tasks are gym:minigrid:ID." * is_minigrid
        raise InputError(f"--env: {' '.join(str(error).split())}{hint}") from None
    except TypeError as error:
        if not arguments:
            raise
        raise InputError(f"--env_kwargs: {str(error).split(' was raised')[0]}.") from None
    assert env.spec
    # The spec, unlike the id, also works in a process that has not registered it.
    options: dict[str, Any] = arguments | {"max_episode_steps": -1, "disable_env_checker": True}
    make = functools.partial(gymnasium.make, gymnasium.spec(env.spec.id), **options)
    return env, make, env.spec.max_episode_steps


def _random_play(env: gymnasium.Env[Any, Any]) -> tuple[list[Any], set[str]]:
    """Observations, and the keys of the infos."""
    env.action_space.seed(0)
    observation, info = env.reset(seed=0)
    seen, keys = [copy.deepcopy(observation)], set(info)
    for _ in range(_STEPS):
        observation, _, terminal, truncated, info = env.step(env.action_space.sample())
        seen.append(copy.deepcopy(observation))
        keys.update(info)
        if terminal or truncated:
            seen.append(copy.deepcopy(env.reset()[0]))
    return seen, keys


def _idle_action(env: gymnasium.Env[Any, Any]) -> int | None:
    """MiniGrid's `done`, except in the tasks that it ends."""
    done = getattr(getattr(env.unwrapped, "actions", None), "done", None)
    if done is None or not env.action_space.contains(done):
        return None
    env.reset(seed=0)
    return None if env.step(done)[2] else int(done)


@functools.lru_cache(16)
def survey(source: Any, env_kwargs: str, flatten: bool) -> Survey:
    """`flatten` makes one vector of any observation but an image of bytes."""
    env, make, limit = _first(source, json.loads(env_kwargs))
    with contextlib.closing(env):
        if flatten and not is_byte_image(env.observation_space):
            env, make = wrappers.FlattenObservation(env), functools.partial(_flattened, make)
        actions.of_space(env.action_space)
        seen, keys = _random_play(env)
        idle, has_position = _idle_action(env), player.position(env) is not None
        return Survey(
            make, limit, env.observation_space, env.action_space, seen, keys, idle, has_position
        )
