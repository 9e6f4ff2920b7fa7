"""The paper's door maze (figure 3), in pure JAX. Methods handle one environment; vmap them."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from blade_tpu.config import Config
from blade_tpu.envs import layout as layouts
from blade_tpu.errors import InputError
from blade_tpu.types import Array, EnvSpec, TimeStep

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
        elapsed: Steps taken in this episode.
        limit: The length of this episode.
        rooms: Rooms entered in this episode, one bit each.
        score: This episode's rewards so far, or None in a layout without prizes.
    """

    agent: Array
    door_column: Array
    door_heading: Array
    elapsed: Array
    limit: Array
    rooms: Array
    score: Array | None


class Maze:
    """The view is 5 x 5 cells, one-hot over floor, wall and each door, as bytes of 0 and 255."""

    def __init__(self, config: Config) -> None:
        self.layout = layout = layouts.from_text(config.maze_layout)
        digits = [lane.digit for lane in layout.lanes]
        if missing := set(config.random_doors) - set(digits):
            raise InputError(
                f"--random_doors names door {min(missing)}, but the maze has "
                f"{'doors ' + ','.join(map(str, digits)) if digits else 'no doors'}. "
                "Name only those, or none with --random_doors=''."
            )
        self._episode_steps = config.episode_steps
        self._is_random = np.isin(digits, config.random_doors)
        lanes = np.array([(lane.row, lane.column, lane.length) for lane in layout.lanes], np.int32)
        self._lane_row, self._lane_start, self._lane_length = lanes.reshape(-1, 3).T
        self._padded_walls = np.pad(layout.walls, RADIUS, constant_values=True)
        self._room_bit = np.where(layout.rooms < 0, 0, 2.0**layout.rooms).astype(np.uint32)
        noise_channels = config.maze_noise_channels * (config.noise in ("pixel", "actionable"))
        self.spec = EnvSpec(
            observation_shape=(VIEW, VIEW, 2 + len(digits) + noise_channels),
            num_actions=len(MOVES),
            num_rooms=layout.num_rooms,
            num_places=layout.walls.size,
            noise_channels=noise_channels,
        )

    def reset(self, limit: Array | int) -> MazeState:
        return MazeState(
            agent=jnp.array(self.layout.start, jnp.int32),
            door_column=jnp.asarray(self._lane_start + self._lane_length // 2),
            door_heading=jnp.ones_like(self._lane_start),
            elapsed=jnp.int32(0),
            limit=jnp.int32(limit),
            rooms=jnp.asarray(self._room_bit[self.layout.start]),
            score=jnp.float32(0) if self.layout.prizes.any() else None,
        )

    def step(self, state: MazeState, action: Array, random_bits: Array) -> MazeState:
        """Moves the agent and then the doors. Bit i of the uint32 steers door i if it is random."""
        wanted = state.agent + jnp.asarray(MOVES)[action]
        blocked = jnp.asarray(self.layout.walls)[wanted[0], wanted[1]]
        blocked |= self._meets(state.door_column, wanted).any()
        agent = jnp.where(blocked, state.agent, wanted)

        coins = (random_bits >> np.arange(len(self._is_random), dtype=np.uint32)) & 1
        heading = jnp.where(self._is_random, 2 * coins.astype(jnp.int32) - 1, state.door_heading)
        offset = state.door_column + heading - self._lane_start
        heading = jnp.where((offset < 0) | (offset >= self._lane_length), -heading, heading)
        stopped = self._meets(state.door_column + heading, agent)
        moved = MazeState(
            agent=agent,
            door_column=jnp.where(stopped, state.door_column, state.door_column + heading),
            door_heading=jnp.where(stopped, -heading, heading),
            elapsed=state.elapsed + 1,
            limit=state.limit,
            rooms=state.rooms | jnp.asarray(self._room_bit)[agent[0], agent[1]],
            score=None if state.score is None else state.score + self._prize(agent),
        )
        ended = state.elapsed == state.limit
        fresh = self.reset(self._episode_steps)
        return jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, moved)

    def observe(self, state: MazeState) -> TimeStep:
        row, column = state.agent
        walls = jax.lax.dynamic_slice(self._padded_walls, (row, column), (VIEW, VIEW))[..., None]
        around = np.arange(VIEW)[:, None] - RADIUS
        doors = (row + around == self._lane_row)[:, None] & (column + around == state.door_column)
        floor = ~walls & ~doors.any(-1, keepdims=True)
        quiet = jnp.zeros((VIEW, VIEW, self.spec.noise_channels), bool)
        return TimeStep(
            observation=jnp.concatenate([floor, walls, doors, quiet], -1) * jnp.uint8(255),
            reward=self._prize(state.agent),
            first=state.elapsed == 0,
            last=state.elapsed == state.limit,
            terminal=jnp.bool_(False),
            score=jnp.float32(0) if state.score is None else state.score,
            rooms=state.rooms,
            place=row * self.layout.walls.shape[1] + column,
        )

    def render(self, agent: np.ndarray, door_column: np.ndarray) -> np.ndarray:
        """One RGB pixel for each cell, [H, W, 3]. The agent is white, and random doors are red."""
        picture = np.where(self.layout.walls[..., None], np.uint8(110), np.zeros(3, np.uint8))
        picture[self.layout.prizes > 0] = _GOLD
        colours = _DOOR_COLOURS[np.arange(len(door_column)) % len(_DOOR_COLOURS)]
        picture[self._lane_row, door_column] = np.where(self._is_random[:, None], _RED, colours)
        picture[tuple(agent)] = 255
        return picture

    def _prize(self, cell: Array) -> Array:
        return jnp.asarray(self.layout.prizes)[cell[0], cell[1]]

    def _meets(self, door_column: Array, cell: Array) -> Array:
        return (self._lane_row == cell[0]) & (door_column == cell[1])
