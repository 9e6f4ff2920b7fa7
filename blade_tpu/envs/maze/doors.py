"""The paper's door maze (figure 3), in pure JAX."""

import dataclasses
import hashlib
import pathlib
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.config import Config
from blade_tpu.config.settings import Values, as_text, setting, within
from blade_tpu.envs.device import DeviceEnv, Sight
from blade_tpu.envs.maze import layout as layouts
from blade_tpu.errors import InputError
from blade_tpu.spaces.actions import Discrete
from blade_tpu.spaces.observations import Part
from blade_tpu.types import Array, EnvSpec

RADIUS = 2
VIEW = 2 * RADIUS + 1
MOVES = np.array([(0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)], np.int32)  # No-op, up, down, ...
_RED, _GOLD = (230, 40, 40), (240, 220, 90)
_DOOR_COLOURS = np.array([(170, 90, 220), (50, 90, 230), (50, 180, 80), (250, 160, 30)])


class MazeState(struct.PyTreeNode):
    """Door fields have one entry for each door.

    Attributes:
        agent: Row and column.
        door_column: Where each door is.
        door_heading: -1 for left and 1 for right.
    """

    agent: Array
    door_column: Array
    door_heading: Array


class Maze(DeviceEnv):
    """The view is 5 x 5 cells, one-hot over floor, wall and each door, as bytes of 0 and 255."""

    # fmt: off
    @dataclasses.dataclass(frozen=True)
    class Settings:
        maze_file: str = setting(
            "A layout file, or a shipped layout: doors or long.", "doors", may_change=True)
        # The file's text, so that a run does not depend on the file.
        maze_layout: str = setting("", "", made_from="maze_file")
        random_doors: tuple[int, ...] = setting(
            "The doors that move at random, as in 1,3. Empty for none.", (1,))
        maze_noise_channels: int = setting(
            "Channels that pixel and actionable noise add to the view.", 1, within(1, 1024),
            only_if=lambda config: config.noise in ("pixel", "actionable"))

    preset: ClassVar[Values] = {
        "regime": "intrinsic", "frames": 2_000_000, "episode_steps": 200, "log_frames": 50_000,
        "eval_frames": 0, "torso": "mlp", "inputs": "scaled", "reward_norm": "scaled",
    }
    # fmt: on
    may_be_continuous = False

    @classmethod
    def resolved(cls, config: Config) -> Values:
        text = config.maze_layout or layouts.read(config.maze_file).text
        return {"maze_layout": text, "random_doors": tuple(sorted(set(config.random_doors)))}

    @classmethod
    def spec(cls, config: Config) -> EnvSpec:
        layout = cls(config).layout
        shape, places = (VIEW, VIEW, 2 + len(layout.lanes)), layout.walls.size
        actions, channels = Discrete(len(MOVES)), config.maze_noise_channels
        return EnvSpec(shape, actions, layout.num_rooms, places, noise_channels=channels)

    @classmethod
    def variant(cls, config: Config) -> Values:
        words = {"random doors": as_text(config.random_doors) or "none"}
        if config.maze_layout == layouts.read("doors").text:
            return words
        digest = hashlib.sha256(config.maze_layout.encode()).hexdigest()[:4]  # Files may change.
        return words | {"layout": f"{pathlib.Path(config.maze_file).stem} {digest}"}

    @classmethod
    def coverage_metric(cls, config: Config) -> str | None:
        """For each episode, because random play soon enters every room once."""
        has_prizes = any(mark in config.maze_layout for mark in layouts.PRIZES)
        return None if has_prizes and config.regime == "mixed" else "rooms_per_episode"

    @classmethod
    def picture(cls, part: Part, observation: np.ndarray) -> np.ndarray:
        palette = np.random.default_rng(0).uniform(0.2, 1, (observation.shape[-1], 3))
        palette[0], palette[1] = 0, 0.43  # Floor and wall.
        return np.minimum(observation @ palette, 255).astype(np.uint8)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.layout = layout = layouts.from_text(config.maze_layout)
        digits = [lane.digit for lane in layout.lanes]
        if missing := set(config.random_doors) - set(digits):
            raise InputError(
                f"--random_doors names door {min(missing, key=str)}, but the maze has "
                f"{'doors ' + ','.join(map(str, digits)) if digits else 'no doors'}. "
                "Name only those, or none with --random_doors=''."
            )
        self._is_random = np.isin(digits, config.random_doors)
        lanes = np.array([(lane.row, lane.column, lane.length) for lane in layout.lanes], np.int32)
        self._lane_row, self._lane_start, self._lane_length = lanes.reshape(-1, 3).T
        self._padded_walls = np.pad(layout.walls, RADIUS, constant_values=True)

    def reset(self, key: Array | None = None) -> MazeState:
        return MazeState(
            agent=jnp.array(self.layout.start, jnp.int32),
            door_column=jnp.asarray(self._lane_start + self._lane_length // 2),
            door_heading=jnp.ones_like(self._lane_start),
        )

    def step(self, state: MazeState, action: Array, key: Array) -> MazeState:
        """Moves the agent and then the doors. Bit i of the key's last word steers random door i."""
        wanted = state.agent + jnp.asarray(MOVES)[action]
        blocked = jnp.asarray(self.layout.walls)[wanted[0], wanted[1]]
        blocked |= self._meets(state.door_column, wanted).any()
        agent = jnp.where(blocked, state.agent, wanted)

        coins = (key[1] >> np.arange(len(self._is_random), dtype=np.uint32)) & 1
        heading = jnp.where(self._is_random, 2 * coins.astype(jnp.int32) - 1, state.door_heading)
        offset = state.door_column + heading - self._lane_start
        heading = jnp.where((offset < 0) | (offset >= self._lane_length), -heading, heading)
        stopped = self._meets(state.door_column + heading, agent)
        return MazeState(
            agent=agent,
            door_column=jnp.where(stopped, state.door_column, state.door_column + heading),
            door_heading=jnp.where(stopped, -heading, heading),
        )

    def observe(self, state: MazeState) -> Sight:
        row, column = state.agent
        walls = jax.lax.dynamic_slice(self._padded_walls, (row, column), (VIEW, VIEW))[..., None]
        around = np.arange(VIEW)[:, None] - RADIUS
        doors = (row + around == self._lane_row)[:, None] & (column + around == state.door_column)
        floor = ~walls & ~doors.any(-1, keepdims=True)
        return Sight(
            observation=jnp.concatenate([floor, walls, doors], -1) * jnp.uint8(255),
            reward=jnp.asarray(self.layout.prizes)[row, column],
            room=jnp.asarray(self.layout.rooms)[row, column],
            place=row * self.layout.walls.shape[1] + column,
        )

    def render(self, state: MazeState) -> np.ndarray:
        """One RGB pixel for each cell, [H, W, 3]. The agent is white, and random doors are red."""
        agent, door_column = np.asarray(state.agent), np.asarray(state.door_column)
        picture = np.where(self.layout.walls[..., None], np.uint8(110), np.zeros(3, np.uint8))
        picture[self.layout.prizes > 0] = _GOLD
        colours = _DOOR_COLOURS[np.arange(len(door_column)) % len(_DOOR_COLOURS)]
        picture[self._lane_row, door_column] = np.where(self._is_random[:, None], _RED, colours)
        picture[tuple(agent)] = 255
        return picture

    def _meets(self, door_column: Array, cell: Array) -> Array:
        return (self._lane_row == cell[0]) & (door_column == cell[1])
