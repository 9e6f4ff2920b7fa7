"""Gymnasium's environments, by their id or from a factory."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from blade_tpu.config import Config
from blade_tpu.config.settings import Values, setting, within
from blade_tpu.envs.gym import survey
from blade_tpu.envs.gym.player import Player, Recipe
from blade_tpu.envs.gym.worker import Worker
from blade_tpu.envs.host import HostEnvs
from blade_tpu.envs.library import Library, LibrarySettings
from blade_tpu.errors import InputError, suggestion
from blade_tpu.log import log
from blade_tpu.spaces import actions, reading
from blade_tpu.types import EnvSpec, TimeStep

PLAIN = "plain"  # Bytes of two or three axes are an image as they stand, and all else one vector.


class Gym(Library, HostEnvs):
    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings(LibrarySettings):
        env_workers: int = setting(
            "Processes that share each batch of environments. 0 steps them in this one.", 0,
            within(0, 1024), may_change=True)
    # fmt: on

    factory: Any = None

    @classmethod
    def of(cls, factory: Callable[..., Any]) -> type["Gym"]:
        if not callable(factory):
            raise InputError("register_env takes a class, or a function that makes an environment.")
        return type("Made", (cls,), {"factory": staticmethod(factory)})

    @classmethod
    def _surveyed(cls, config: Config) -> tuple[survey.Survey, reading.Reader]:
        source = cls.factory or config.env.partition(":")[2]
        found = survey.survey(source, config.env_kwargs, config.read_as == PLAIN)
        space, read_as, side = found.observation_space, config.read_as, config.longest_side
        if read_as == PLAIN:
            read_as, side = ("image" if survey.is_byte_image(space) else "vector"), 2**31
        return found, reading.Reader(
            space, lambda path: [reading.pick(x, path) for x in found.seen], read_as, side
        )

    @classmethod
    def resolved(cls, config: Config) -> Values:
        """The guesses are stored, so that a resume reads the same."""
        read_as = PLAIN if config.read_as == PLAIN else cls._surveyed(config)[1].read_as
        return super().resolved(config) | {"read_as": read_as}

    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        (found, reader), key = cls._surveyed(config), config.place_key
        if key and key not in found.info_keys:
            names = sorted(map(str, found.info_keys))
            raise InputError(
                f"--place_key: info has {', '.join(names) or 'no keys'}, and no {key}."
                + suggestion(key, names)
            )
        own = actions.of_space(found.action_space)
        return EnvSpec(
            reader.parts,
            own,
            counts_places=bool(key) or found.has_position,
            # One past the last action is a pause.
            idle_action=own.width if found.idle_action is None else found.idle_action,
            left_out=tuple(reader.left_out),
        )

    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        super().__init__(config, seeds)
        found, self._reader = self._surveyed(config)
        own, self._action_dtype = actions.of_space(found.action_space), found.action_space.dtype
        pause = own.to_env(own.count) if isinstance(own, actions.Discrete) else None
        limit = self.time_limit(config, found.own_limit)
        recipe = Recipe(found.make, self._reader.paths, limit, config.place_key, pause)
        workers = 0 if render else min(config.env_workers, len(seeds))
        self._count, self._must_warn = len(seeds), not config.keeps_own_limit
        self._players: list[Any] = [
            Worker(recipe, share.tolist()) if workers else self._player(recipe, seeds, render)
            for share in np.array_split(seeds, workers or 1)
        ]

    def _player(self, recipe: Recipe, seeds: Sequence[int], render: bool) -> Player:
        try:
            return Player(recipe, seeds, render)
        except TypeError as error:
            if render and "render_mode" in str(error):
                raise InputError(f"--video: {self.config.env} takes no render_mode.") from None
            raise

    def reset(self) -> TimeStep:
        return self.step(np.zeros(self._count))

    def step(self, actions: np.ndarray) -> TimeStep:
        shares = np.array_split(actions.astype(self._action_dtype), len(self._players))
        for player, share in zip(self._players, shares, strict=True):
            player.send(share)
        arrays, *columns = zip(*(player.receive() for player in self._players), strict=True)
        reward, terminal, truncated, place, cut_short = map(np.concatenate, columns)
        if self._must_warn and cut_short.any():
            self._must_warn = False
            log.warning(
                "An episode ended by itself after %d steps, which --episode_steps cannot lengthen. "
                "The environment's own arguments may: see --env_kwargs.",
                cut_short.max(),
            )
        observation = self._reader.convert([np.concatenate(x) for x in zip(*arrays, strict=True)])
        return self.timestep(observation, reward, terminal, truncated, place=place)

    def render(self) -> np.ndarray:
        return self._players[0].render()

    def close(self) -> None:
        for player in self._players:
            player.close()
