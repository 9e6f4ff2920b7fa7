"""Atari games through EnvPool, which is slow to import and so waits until it is needed."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from blade_tpu.config import Config, registry
from blade_tpu.config.settings import FRACTION, SIZE, Values, setting
from blade_tpu.devices import cores
from blade_tpu.envs.host import HostEnvs
from blade_tpu.envs.pools import traits
from blade_tpu.errors import InputError, RunError, suggestion
from blade_tpu.spaces.actions import Discrete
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


def montezuma_room(info: Mapping[str, np.ndarray]) -> np.ndarray:
    if "ram" not in info:
        raise RunError("EnvPool gave no RAM, so rooms cannot be counted. Use envpool 1.2.5+.")
    return info["ram"][:, _ROOM_ADDRESS]


class Atari(HostEnvs):
    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings:
        max_noops: int = setting("An episode starts with 1 to this many no-op frames.", 30, SIZE)
        life_loss: str = setting(
            "terminal ends a return and the episodic memory, but not the episode, at each lost "
            "life.", "ignored", choices=("ignored", "terminal"))
        emulator_stickiness: float = setting(
            "The emulator's own chance to repeat an action, for each frame.", 0.0, FRACTION)
        atari_pixels: str = setting(
            "centred takes the game's mean frame off the encoders' input, so that small things "
            "that move are noticed far sooner. scaled only divides by 255.", "scaled",
            choices=("scaled", "centred"))

    preset: ClassVar[Values] = {  # Appendix D.
        "frames": 2_000_000_000, "torso": "resnet", "latent_size": 512, "history_size": 256,
        "action_size": 32, "head_size": 256, "predictor_size": 512, "horizon": 8,
        "sequence_length": 128, "learning_rate": 1e-4, "discount": 0.999, "popart_step": 1e-4,
        "log_frames": 0, "checkpoint_seconds": 600, "eval_frames": 20_000_000,
        "inputs": "scaled", "reward_norm": "scaled",
    }
    # fmt: on
    may_be_continuous = False
    frames_per_step = 4
    accelerator_envs = 400  # The paper's actors.

    @classmethod
    def spelling(cls, env: str) -> str:
        """Takes any usual one, such as `ALE/Pong-v5` or `montezuma_revenge`."""
        tasks = traits.families()
        games = [task.removesuffix("-v5") for task, family in tasks.items() if family == "atari"]
        letters = re.sub(r"^ale/|-v5$|[-_ ']", "", env.lower())
        for game in games:
            if game.lower() == letters:
                return game
        others = [task for task, family in tasks.items() if family != "atari"]
        known = {*games, *others, *registry.names("env")} - {"atari", "envpool"}
        raise InputError(
            f"--env={env} is unknown. Use maze, gym:ID, an Atari game such as {MONTEZUMA}, an "
            "EnvPool task such as Pendulum-v1, or add --plugin=FILE."
            + suggestion(env.lower().removeprefix("ale/"), known)
        )

    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        import envpool

        actions = Discrete(int(envpool.make_spec(f"{config.env}-v5").action_space.n))
        rooms = MONTEZUMA_ROOMS if config.env == MONTEZUMA else 0
        centred = config.atari_pixels == "centred"
        return EnvSpec((SIDE, SIDE, 1), actions, rooms, max(rooms, 1), centred=centred)

    @classmethod
    def coverage_metric(cls, config: Config) -> str | None:
        return "rooms_total" if (config.env, config.regime) == (MONTEZUMA, "intrinsic") else None

    def __init__(self, config: Config, seeds: Sequence[int], render: bool = False) -> None:
        import envpool

        super().__init__(config, seeds)
        self._spec, self._lives_count = self.spec(config), config.life_loss == "terminal"
        # EnvPool's defaults differ from the paper's, so every option is spelled out.
        self._pool = envpool.make_gymnasium(
            f"{config.env}-v5",
            num_envs=len(seeds),
            num_threads=min(len(seeds), len(cores())),
            seed=list(seeds),
            max_episode_steps=config.episode_steps,
            stack_num=1,
            frame_skip=self.frames_per_step,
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
        return self.timestep(frames[:, 0, :, :, None], room=self._room(info))

    def step(self, actions: np.ndarray) -> TimeStep:
        actions = self._spec.actions.from_env(actions)  # EnvPool would crash.
        frames, reward, _, truncated, info = self._pool.step(actions)
        game_over = info["terminated"].astype(bool)
        step = self.timestep(
            frames[:, 0, :, :, None], reward, game_over, truncated, self._room(info)
        )
        lost_life, self._lives = (info["lives"] < self._lives) & ~step.first, info["lives"]
        return step.replace(terminal=step.terminal | lost_life) if self._lives_count else step

    def render(self) -> np.ndarray:
        return np.asarray(self._pool.render(env_ids=[0]))[0]

    def _room(self, info: Mapping[str, np.ndarray]) -> np.ndarray | None:
        return montezuma_room(info) if self._spec.num_rooms else None
