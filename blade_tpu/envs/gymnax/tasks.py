"""Makes an environment from its id, and knows what its library's interface leaves open."""

import copy
import dataclasses
import functools
import importlib
import json
import pkgutil
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.errors import InputError, suggestion
from blade_tpu.types import Array, Tree

_INTERFACE = ("default_params", "reset_env", "step_env", "action_space", "observation_space")
_CRAFTAX_IDS = [
    f"Craftax-{game}{view}-v1" for game in ("Classic-", "") for view in ("Symbolic", "Pixels")
]
_BLOCK_PIXELS = 16  # One of the three sizes that Craftax has textures for.


class Task:
    """An environment and its parameters.

    Attributes:
        limit_name: The parameter that is its time limit.
        idle_action: One that is known to do nothing.
        counts_places: Whether `place` tells them apart.
        surveyed_steps: How much random play it takes to tell what its observations are.
    """

    limit_name = "max_steps_in_episode"
    idle_action: int | None = None
    counts_places = False
    surveyed_steps = 64

    def __init__(self, env: Any, params: Any) -> None:
        self.env, self.params = env, params
        self.own_limit = getattr(params, self.limit_name, None)

    def _params_with(self, limit: int) -> Any:
        changes = {self.limit_name: limit}
        return dataclasses.replace(self.params, **changes) if self.own_limit else self.params

    def limited(self, limit: int) -> "Task":
        """Some observations show the share of the time that is left."""
        task = copy.copy(self)
        task.params = self._params_with(limit)
        return task

    def reset(self, key: Array) -> tuple[Tree, Tree]:
        """The observation and the state."""
        return self.env.reset_env(key, self.params)

    def step(self, key: Array, state: Tree, action: Array) -> tuple[Tree, Tree, Array, Array]:
        """Also the reward and whether the game is over. It never resets."""
        observation, after, reward, done, _ = self.env.step_env(key, state, action, self.params)
        if self.own_limit:  # Before gymnax 1.1, `done` included the limit. XLA shares the work.
            later = self._params_with(getattr(self.params, self.limit_name) + 1)
            done = self.env.step_env(key, state, action, later)[3]
        return observation, after, reward, done

    def place(self, state: Tree) -> Array:
        return jnp.int32(0)

    def render(self, state: Tree) -> np.ndarray | None:
        """Gymnax's own environments draw a Matplotlib figure, if anything."""
        if not hasattr(self.env, "render"):
            return None
        from matplotlib import pyplot

        drawn = self.env.render(state, self.params)
        if not isinstance(drawn, tuple):
            return np.asarray(drawn, np.uint8)
        drawn[0].canvas.draw()
        pixels = np.array(drawn[0].canvas.buffer_rgba())[..., :3]
        pyplot.close(drawn[0])
        return pixels


class Craftax(Task):
    limit_name = "max_timesteps"
    idle_action = 0
    counts_places = True
    surveyed_steps = 0  # Its spaces say enough, and it is slow to compile.

    def limited(self, limit: int) -> Task:
        """Its `done` includes its limit, which nothing else reads."""
        return super().limited(limit + 1)

    def step(self, key: Array, state: Tree, action: Array) -> tuple[Tree, Tree, Array, Array]:
        return self.env.step_env(key, state, action, self.params)[:4]

    def place(self, state: Tree) -> Array:
        (row, column), (height, width) = state.player_position, state.map.shape[-2:]
        return (getattr(state, "player_level", 0) * height + row) * width + column

    def render(self, state: Tree) -> np.ndarray:
        game = "craftax_classic" if "Classic" in self.env.name else "craftax"
        return np.asarray(_craftax_renderer(game)(state)).clip(0, 255).astype(np.uint8)


@functools.cache
def _craftax_renderer(game: str) -> Any:
    renderer = importlib.import_module(f"craftax.{game}.renderer")
    return jax.jit(renderer.make_craftax_pixel_renderer(_BLOCK_PIXELS))


def _imported(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"--env: {error}. Install blade_tpu's {extra} extra.") from None


def _require_among(name: str, ids: list[str]) -> None:
    if name not in ids:
        hint = suggestion(name, ids) or f" Use MODULE:FACTORY, or one of {', '.join(ids)}."
        raise InputError(f"--env=gymnax:{name} is unknown.{hint}")


def _craftax(name: str, **static: Any) -> Any:
    library = _imported("craftax.craftax_env", "craftax")
    env = library.make_craftax_env_from_name(name, auto_reset=False)
    return type(env)(env.static_env_params.replace(**static)) if static else env


def _source(name: str) -> tuple[type[Task], Callable[..., Any]]:
    if ":" in name:
        try:
            return Task, pkgutil.resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"--env: cannot import {name}: {error}.") from None
    if name.lower().startswith("craftax"):
        _require_among(name, _CRAFTAX_IDS)
        return Craftax, functools.partial(_craftax, name)
    gymnax = _imported("gymnax", "gymnax")
    _require_among(name, gymnax.registered_envs + _CRAFTAX_IDS)
    return Task, functools.partial(gymnax.make, name)


def _with_params(made: Any) -> tuple[Any, Any]:
    env = made[0] if isinstance(made, tuple) else made
    if missing := [name for name in _INTERFACE if not hasattr(env, name)]:
        raise InputError(f"--env: {type(env).__name__} has no {missing[0]}, as gymnax's have.")
    return made if isinstance(made, tuple) else (env, env.default_params)


def make(name: str, env_kwargs: str) -> Task:
    """An argument replaces the parameter of its name, or else goes to the constructor."""
    kind, factory = _source(name)
    given = {n: tuple(x) if isinstance(x, list) else x for n, x in json.loads(env_kwargs).items()}
    env, params = _with_params(factory())
    fields = getattr(params, "__dataclass_fields__", {})
    changes = {field: given.pop(field) for field in fields if field in given}
    if given:
        env, params = _with_params(factory(**given))
    return kind(env, dataclasses.replace(params, **changes) if changes else params)
