"""Steps some Gymnasium environments, in this process or in another. It never imports JAX."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from blade_tpu.envs import places
from blade_tpu.errors import InputError
from blade_tpu.spaces.reading import Path, pick


class Results(NamedTuple):
    """One row for each environment. `arrays` are the observations at each path.

    `cut_short` is the length of an episode that an environment itself truncated, or 0.
    """

    arrays: list[np.ndarray]
    reward: np.ndarray
    terminal: np.ndarray
    truncated: np.ndarray
    place: np.ndarray
    cut_short: np.ndarray


@dataclasses.dataclass(frozen=True)
class Recipe:
    """`make` gives an environment without a time limit. The action `pause` takes only time."""

    make: Callable[..., Any]
    paths: Sequence[Path]
    time_limit: int
    place_key: str
    pause: int | None


def position(env: gymnasium.Env[Any, Any]) -> Any:
    """MiniGrid's cell."""
    return getattr(env.unwrapped, "agent_pos", None)


class _Slot:
    def __init__(self, recipe: Recipe, seed: int, **options: Any) -> None:
        self.env, self._recipe = recipe.make(**options), recipe
        self._seed: int | None = seed
        self._has_ended, self._steps, self._place = True, 0, 0
        self._arrays: list[np.ndarray] = []

    def step(self, action: Any) -> tuple[Any, ...]:
        recipe, reward, terminal, cut = self._recipe, 0.0, False, False
        self._steps = 0 if self._has_ended else self._steps + 1
        if self._has_ended:
            self._see(*self.env.reset(seed=self._seed))
            self._seed = None
        elif recipe.pause is None or action != recipe.pause:
            observation, reward, terminal, cut, info = self.env.step(action)
            self._see(observation, info)
        is_late, reward = self._steps >= recipe.time_limit, np.asarray(reward).item()
        truncated, cut_short = bool(cut) or is_late, self._steps * bool(cut and not is_late)
        self._has_ended = bool(terminal) or truncated
        return self._arrays, reward, bool(terminal), truncated, self._place, cut_short

    def _see(self, observation: Any, info: dict[str, Any]) -> None:
        # Copies, because an environment may reuse its arrays, or share them with the others.
        self._arrays = [np.array(pick(observation, path)) for path in self._recipe.paths]
        key = self._recipe.place_key
        if (place := info.get(key) if key else position(self.env)) is not None:
            self._place = places.number(place)


class Player:
    """`send` and then `receive` take one step, or start an episode where one has ended."""

    def __init__(self, recipe: Recipe, seeds: Sequence[int], render: bool = False) -> None:
        self._slots: list[_Slot] = []
        options = {"render_mode": "rgb_array"} if render else {}
        with contextlib.ExitStack() as stack:
            for seed in seeds:
                self._slots.append(_Slot(recipe, seed, **options))
                stack.callback(self._slots[-1].env.close)
            self.close = stack.pop_all().close

    def send(self, actions: Sequence[Any]) -> None:
        self._actions = actions

    def receive(self) -> Results:
        rows = [slot.step(action) for slot, action in zip(self._slots, self._actions, strict=True)]
        arrays, *columns = zip(*rows, strict=True)
        return Results([np.stack(x) for x in zip(*arrays, strict=True)], *map(np.array, columns))

    def render(self) -> np.ndarray:
        try:
            screen = np.asarray(self._slots[0].env.render())
        except (gymnasium.error.DependencyNotInstalled, NotImplementedError) as error:
            raise InputError(f"--video: the environment cannot render. {error}") from None
        if screen.ndim not in (2, 3) or screen.dtype != np.uint8:
            raise InputError("--video: the environment's render() gives no picture of bytes.")
        return screen
