"""Atari games through EnvPool."""

import re
from collections.abc import Mapping, Sequence

import envpool
import numpy as np

from blade_tpu.config import ATARI_ACTION_REPEAT, Config
from blade_tpu.devices import cores
from blade_tpu.envs.host import HostEnvs
from blade_tpu.errors import InputError, RunError, suggestion
from blade_tpu.types import EnvSpec, TimeStep

SIDE = 84
MONTEZUMA = "MontezumaRevenge"
MONTEZUMA_ROOMS = 24
FIRST_ROOM = 1
# (action, steps): takes the key and opens the right door, from a start with one no-op.
# fmt: off
ROUTE_TO_SECOND_ROOM = (
    (5, 8), (3, 6), (11, 1), (0, 8), (11, 2), (0, 8), (3, 1), (5, 9), (4, 12), (12, 1),
    (4, 15), (2, 9), (4, 2), (1, 1), (0, 10), (3, 12), (0, 17), (3, 2), (11, 1), (3, 18),
)
# fmt: on
_ROOM_ADDRESS = 3


def game_name(typed: str) -> str:
    """Maps any usual spelling, such as `ALE/Pong-v5` or `montezuma_revenge`, to EnvPool's."""
    specs = envpool.registration.registry.specs
    games = [task.removesuffix("-v5") for task, spec in specs.items() if "atari" in spec[0]]
    letters = re.sub(r"^ale/|-v5$|[-_ ']", "", typed.lower())
    for game in games:
        if game.lower() == letters:
            return game
    raise InputError(
        f"--env={typed} is unknown. Use maze, gym:ID, or an Atari game such as {MONTEZUMA}."
        + suggestion(letters, [*games, "maze"])
    )


def spec(config: Config) -> EnvSpec:
    num_actions = int(envpool.make_spec(f"{config.env}-v5").action_space.n)
    rooms = MONTEZUMA_ROOMS if config.env == MONTEZUMA else 0
    return EnvSpec((SIDE, SIDE, 1), num_actions, num_rooms=rooms, num_places=max(rooms, 1))


def montezuma_room(info: Mapping[str, np.ndarray]) -> np.ndarray:
    if "ram" not in info:
        raise RunError("EnvPool gave no RAM, so rooms cannot be counted. Use envpool 1.2.5+.")
    return info["ram"][:, _ROOM_ADDRESS]


class Atari(HostEnvs):
    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        super().__init__(seeds)
        self._spec, self._lives_count = spec(config), config.life_loss == "terminal"
        # EnvPool's defaults differ from the paper's, so every option is spelled out.
        self._pool = envpool.make_gymnasium(
            f"{config.env}-v5",
            num_envs=len(seeds),
            num_threads=min(len(seeds), len(cores())),
            seed=list(seeds),
            max_episode_steps=config.episode_steps,
            stack_num=1,
            frame_skip=ATARI_ACTION_REPEAT,
            img_height=SIDE,
            img_width=SIDE,
            gray_scale=True,
            use_inter_area_resize=True,
            noop_max=config.max_noops,
            repeat_action_probability=config.emulator_stickiness,
            full_action_space=False,
            episodic_life=False,
            zero_discount_on_life_loss=False,
            reward_clip=False,
            use_fire_reset=False,
            render_mode="rgb_array" if render else None,
        )

    def reset(self) -> TimeStep:
        frames, info = self._pool.reset()
        self._lives = info["lives"]
        return self._timestep(frames[:, 0, :, :, None], room=self._room(info))

    def step(self, actions: np.ndarray) -> TimeStep:
        if actions.min() < 0 or actions.max() >= self._spec.num_actions:  # EnvPool would crash.
            raise ValueError(f"Actions must be from 0 to {self._spec.num_actions - 1}: {actions}")
        frames, reward, _, truncated, info = self._pool.step(actions)
        game_over = info["terminated"].astype(bool)
        step = self._timestep(
            frames[:, 0, :, :, None], reward, game_over, truncated, self._room(info)
        )
        lost_life, self._lives = (info["lives"] < self._lives) & ~step.first, info["lives"]
        return step.replace(terminal=step.terminal | lost_life) if self._lives_count else step

    def render(self) -> np.ndarray:
        return np.asarray(self._pool.render(env_ids=[0]))[0]

    def _room(self, info: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return montezuma_room(info) if self._spec.num_rooms else None
