"""What is particular to each of EnvPool's families."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import numpy as np

from blade_tpu.config.settings import Values

DOOM_FRAMES = 4
# EnvPool leaves out ViZDoom's rewards. These scenarios' own can be told from what it does give:
# one for each frame, one for an end before the time limit, and one for each kill.
DOOM_REWARDS = {
    "MyWayHome-v1": (-1e-4, 1, 0),
    "HealthGathering-v1": (1, -100, 0),
    "HealthGatheringSupreme-v1": (1, -100, 0),
    "TakeCover-v1": (1, 0, 0),
    "DefendTheCenter-v1": (0, -1, 1),
    "DefendTheLine-v1": (0, -1, 1),
}
# Columns and rows. A maze is centred on the origin.
_MAZE_SIZES = {"OPEN": (7, 5), "U": (5, 5), "MEDIUM": (8, 8), "LARGE": (12, 9)}


class Clock(enum.Enum):
    """How a family's own time limit is set."""

    SPARE = enum.auto()  # One step over ours, because it would hide a game over on the last step.
    EXACT = enum.auto()  # Its rewards or its resets depend on it.
    FIXED = enum.auto()  # Its games have a second limit inside them, which no option lengthens.


@dataclasses.dataclass(frozen=True)
class Traits:
    """What sets a task apart.

    Attributes:
        options: For EnvPool. `--env_kwargs` cannot change them.
        clock: How its time limit is set.
        noop: The action that does nothing. Without one, an environment pauses.
        ignored: A part of the observation that the agent is not given, unless `--read_as` says so.
        position: Of each agent, from the observations, the info and the pool's configuration.
        frame_reward: Added to EnvPool's reward for each of Doom's frames.
        end_reward: Added at a game over.
        rewards_only_ends: Whether any reward means a game over.
        needs: The Debian packages without which it cannot be imported.
    """

    options: Values = dataclasses.field(default_factory=dict)
    clock: Clock = Clock.SPARE
    noop: int | None = None
    ignored: str = ""
    position: Callable[[Any, Values, Values], np.ndarray] | None = None
    frame_reward: float = 0
    end_reward: float = 0
    rewards_only_ends: bool = False
    needs: str = ""


def _maze_position(observation: Any, info: Values, options: Values) -> np.ndarray:
    size = np.array(_MAZE_SIZES[options["maze_map"].partition("_")[0]])
    return observation["achieved_goal"] / options["maze_size_scaling"] + size / 2


_FAMILIES = {
    "gfootball": Traits(clock=Clock.FIXED, noop=0),
    "highway": Traits(clock=Clock.FIXED),
    "jumanji": Traits(clock=Clock.FIXED),
    "minigrid": Traits(
        {"agent_view_size": 7},  # Some tasks write a view of this size, whatever they are given.
        Clock.EXACT,
        ignored="mission",
        position=lambda observation, info, options: info["agent_pos"],
        rewards_only_ends=True,
    ),
    "procgen": Traits({"channel_first": False}, Clock.FIXED, noop=4, needs="libqt5gui5"),
    "vizdoom": Traits(
        {"use_combined_action": True, "stack_num": 1, "frame_skip": DOOM_FRAMES},
        Clock.EXACT,
        noop=0,
    ),
}


def families() -> dict[str, str]:
    """The family of every task, such as `atari` or `mujoco.dmc`."""
    import envpool

    specs = envpool.registration.registry.specs
    return {task: spec[0].removeprefix("envpool.") for task, spec in specs.items()}


def of(task: str) -> Traits:
    traits = _FAMILIES.get(families()[task], Traits())
    if task.startswith("PointMaze"):
        return dataclasses.replace(traits, position=_maze_position)
    if task.startswith("MiniGrid-ObstructedMaze-Full"):  # The original starts in the middle room.
        return dataclasses.replace(traits, options=traits.options | {"agent_room": (1, 1)})
    if task in DOOM_REWARDS:
        frame, end, kill = DOOM_REWARDS[task]
        options = traits.options | {
            "reward_config": {"KILLCOUNT": (kill, 0)},
            "selected_weapon_reward_config": {},
        }
        return dataclasses.replace(traits, options=options, frame_reward=frame, end_reward=end)
    return traits
