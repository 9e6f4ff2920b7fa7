"""Any of EnvPool's tasks but Atari's, by its own id."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from blade_tpu.config import Config
from blade_tpu.config.settings import Values
from blade_tpu.envs import places
from blade_tpu.envs.atari import Atari
from blade_tpu.envs.host import HostEnvs
from blade_tpu.envs.library import Library
from blade_tpu.envs.pools import native, refusals, traits
from blade_tpu.envs.pools.survey import Survey, survey
from blade_tpu.envs.pools.traits import Clock
from blade_tpu.errors import InputError, suggestion
from blade_tpu.spaces import actions, reading
from blade_tpu.spaces.actions import Discrete
from blade_tpu.types import EnvSpec, TimeStep

# Doom counts its frames in an int32.
_LONGEST_EPISODE = 2**31 // traits.DOOM_FRAMES - 2


class Pool(Library, HostEnvs):
    """Keeps the time itself, since some of EnvPool's tasks ignore the limit that they are given."""

    @staticmethod
    def family_of(task: str) -> type[HostEnvs]:
        """Atari also answers for an id that is unknown."""
        family = traits.families().get(task, "atari")
        return Atari if family == "atari" else Doom if family == "vizdoom" else Pool

    @classmethod
    def spelling(cls, env: str) -> str:
        if env not in (tasks := traits.families()):
            raise InputError(
                f"--env={env}: give an EnvPool task by its id alone, such as Pendulum-v1."
                + suggestion(env.partition(":")[2], tasks)
            )
        refusals.check(env)
        return env

    @classmethod
    def _surveyed(cls, config: Config) -> tuple[Survey, reading.Reader]:
        found, ignored = survey(config.env, config.env_kwargs), traits.of(config.env).ignored
        return found, reading.Reader(
            found.observation_space,
            lambda path: [reading.pick(x, path)[0] for x in found.seen],
            f"{ignored}={reading.IGNORED}," * bool(ignored) + config.read_as,
            config.longest_side,
        )

    @classmethod
    def resolved(cls, config: Config) -> Values:
        """The guesses are stored, so that a resume reads the same."""
        return super().resolved(config) | {"read_as": cls._surveyed(config)[1].read_as}

    @classmethod
    def _limits(cls, config: Config, own: int) -> tuple[int, int]:
        """Our time limit, and the one that EnvPool is given."""
        limit = min(cls.time_limit(config, own), _LONGEST_EPISODE)
        clock = traits.of(config.env).clock
        if clock is Clock.FIXED and limit > own:
            raise InputError(
                f"--episode_steps must be at most {own:,} for {config.env}, which then ends itself."
            )
        if clock is Clock.FIXED or (config.keeps_own_limit and not own):
            return limit, own
        return limit, limit + (clock is Clock.SPARE)

    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        (found, reader), known = cls._surveyed(config), traits.of(config.env)
        cls._limits(config, found.own_limit)
        if (key := config.place_key) and key not in found.info_keys:
            raise InputError(
                f"--place_key: {key} is not among {config.env}'s {', '.join(found.info_keys)}."
            )
        own = actions.of_space(found.action_space)
        pause = own.count if isinstance(own, Discrete) else None
        return EnvSpec(
            reader.parts,
            own,
            counts_places=bool(key or known.position),
            idle_action=pause if known.noop is None else known.noop,
            left_out=tuple(reader.left_out),
        )

    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        super().__init__(config, seeds)
        (found, self._reader), self._traits = self._surveyed(config), traits.of(config.env)
        self._spec = self.spec(config)
        self._limit, self._pool_limit = self._limits(config, found.own_limit)
        self._pool = native.make(
            config.env,
            config.env_kwargs,
            seeds,
            max_episode_steps=self._pool_limit,
            render_mode="rgb_array" if render else None,
        )
        self._options = self._pool.config
        self._steps, self._places = np.zeros((2, len(seeds)), np.int64)
        self._arrays = [
            np.repeat(reading.pick(found.seen[0], path), len(seeds), 0)
            for path in self._reader.paths
        ]

    def reset(self) -> TimeStep:
        self._see(*self._pool.reset())
        return self.timestep(self._observation(), place=self._places)

    def step(self, actions: np.ndarray) -> TimeStep:
        actions, pauses = self._checked(actions)
        starts, moves = np.flatnonzero(self._ended), np.flatnonzero(~self._ended & ~pauses)
        self._steps = np.where(self._ended, 0, self._steps + 1)
        reward, (terminal, cut) = np.zeros(len(actions)), np.zeros((2, len(actions)), bool)
        if starts.size:
            self._see(*self._pool.reset(starts))
        if moves.size:
            observation, *outcome, info = self._pool.step(actions[moves], moves)
            ids = self._see(observation, info)
            reward[ids], terminal[ids], cut[ids] = outcome
        known = self._traits
        cut |= self._steps >= self._limit
        terminal &= self._steps != self._pool_limit  # Some tasks call their time limit a game over.
        terminal |= known.rewards_only_ends & (reward != 0)
        reward += known.frame_reward * self.frames_per_step + known.end_reward * terminal
        return self.timestep(self._observation(), reward, terminal, cut, place=self._places)

    def _checked(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Actions that native code can take, and which are pauses: one past the last action."""
        own, pauses = self._spec.actions, np.zeros(len(actions), bool)
        if isinstance(own, Discrete) and self._spec.idle_action == own.count:
            pauses = actions == own.to_env(own.count)
            actions = actions - pauses
        return own.to_env(own.from_env(actions)), pauses

    def _see(self, observation: Any, info: Values) -> np.ndarray:
        """Keeps what some of the environments show, and returns their ids."""
        ids, key, position = info["env_id"], self.config.place_key, self._traits.position
        for array, path in zip(self._arrays, self._reader.paths, strict=True):
            array[ids] = reading.pick(observation, path)
        if key:
            self._places[ids] = list(map(places.number, info[key]))
        elif position:
            self._places[ids] = list(map(places.number, position(observation, info, self._options)))
        return ids

    def _observation(self) -> Any:
        return self._reader.convert(self._arrays)

    def render(self) -> np.ndarray:
        try:
            return np.asarray(self._pool.render(env_ids=[0]))[0]
        except RuntimeError as error:
            cause = native.first_line(error)
        raise InputError(f"--video: {self.config.env} cannot render: {cause}")

    def close(self) -> None:
        self._pool = None  # Its own `close` frees nothing. Threads and processes end with it.


class Doom(Pool):
    may_be_continuous = False
    frames_per_step = traits.DOOM_FRAMES
