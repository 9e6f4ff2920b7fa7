"""Atari on the real emulator, and Gymnasium."""

import gymnasium
import jax
import numpy as np
import pytest

from blade_tpu.envs import atari
from blade_tpu.envs.host import HostEnvs
from blade_tpu.errors import InputError, RunError
from tests.support import tiny


def play(actions, seeds=(0,), **settings):
    """Entry n is the time step after n actions."""
    defaults = {"env": "MontezumaRevenge", "max_noops": 1, "episode_steps": 27_000}
    config = tiny(**defaults | settings)
    envs = config.family(config, seeds)
    steps = [
        envs.reset(),
        *(envs.step(np.full(len(seeds), action, np.int32)) for action in actions),
    ]
    return jax.tree.map(lambda *rows: np.stack(rows), *steps)


def test_the_route_takes_the_key_opens_the_door_and_enters_room_two():
    steps = play(
        [action for action, count in atari.ROUTE_TO_SECOND_ROOM for _ in range(count)], seeds=(0, 1)
    )
    assert (steps.observation.shape[2:], steps.observation.dtype) == ((84, 84, 1), np.uint8)
    assert {int(t): steps.reward[t, 0] for t in steps.reward[:, 0].nonzero()[0]} == {
        83: 100,
        136: 300,
    }
    assert steps.place[:, 0].tolist() == [1] * 143 + [2]
    assert [int(steps.rooms[t, 0]).bit_count() for t in (0, -1)] == [1, 2]
    assert steps.score[-1, 0] == 400
    # The emulator adds no stickiness of its own.
    np.testing.assert_array_equal(steps.observation[:, 0], steps.observation[:, 1])


def test_a_game_over_is_terminal_and_a_lost_life_is_not():
    steps = play([4] * 133)
    assert steps.last.nonzero()[0].tolist() == steps.terminal.nonzero()[0].tolist() == [132]
    assert steps.first.nonzero()[0].tolist() == [0, 133]


def test_life_loss_can_end_each_of_six_returns_in_one_episode():
    steps = play([4] * 134, life_loss="terminal")
    assert steps.terminal.sum() == 6
    assert steps.last.nonzero()[0].tolist() == steps.terminal.nonzero()[0][-1:].tolist() == [132]


def test_a_time_limit_is_not_terminal_and_the_next_episode_starts_clean():
    steps = play([3] * 11, episode_steps=10)
    assert steps.last.nonzero()[0].tolist() == [10]
    assert steps.first.nonzero()[0].tolist() == [0, 11]
    assert not steps.terminal.any()
    np.testing.assert_array_equal(steps.observation[11], steps.observation[0])
    assert (steps.observation[10] != steps.observation[0]).any()


def test_no_ops_differ_between_seeds():
    assert len(np.unique(play([], seeds=range(4), max_noops=30).observation[0], axis=0)) > 1


@pytest.mark.parametrize("action", [-1, 18])
def test_an_action_out_of_range_never_reaches_the_emulator(action):
    with pytest.raises(ValueError, match="from 0 to 17"):
        play([action])


def test_missing_ram_is_a_clear_error():
    with pytest.raises(RunError, match="no RAM"):
        atari.montezuma_room({})


@pytest.mark.parametrize(
    "typed",
    ["montezumarevenge", "MontezumaRevenge-v5", "ALE/MontezumaRevenge-v5", "montezuma_revenge"],
)
def test_game_names_take_every_usual_spelling(typed):
    assert atari.Atari.spelling(typed) == "MontezumaRevenge"


def test_a_near_miss_suggests_the_game():
    with pytest.raises(InputError, match="Did you mean Breakout"):
        atari.Atari.spelling("brakeout")


class Scripted(HostEnvs):
    """Each action is [room, reward, truncated]."""

    reset = spec = None

    def step(self, actions):
        room, reward, truncated = np.array(actions)[:, None]
        return self.timestep(None, reward, False, truncated > 0, room)


def test_rooms_and_scores_belong_to_one_episode():
    envs = Scripted(None, [0])
    script = [[1, 0, 0], [1, 4, 0], [0, 0, 0], [1, 0, 0], [2, 6, 1], [1, 0, 0], [1, 10, 1]]
    ends = [step for step in map(envs.step, script) if step.last]
    assert [(step.score[0], int(step.rooms[0]).bit_count()) for step in ends] == [(10, 3), (10, 1)]


class Fade(gymnasium.Env):
    """Starts on pixel value 10 and ends on 200. Its actions are 5 and 6."""

    observation_space = gymnasium.spaces.Box(0, 255, (4, 4), np.uint8)
    action_space = gymnasium.spaces.Discrete(2, start=5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.full((4, 4), 10, np.uint8), {}

    def step(self, action):
        return np.full((4, 4), 200, np.uint8), float(action), True, False, {}


gymnasium.register("Fade-v0", Fade)


def test_a_gymnasium_episode_starts_with_nothing_of_the_last_one():
    steps = play([6, 6], env="gym:Fade-v0")
    assert steps.observation.shape == (3, 1, 4, 4, 1)
    assert [np.unique(frame).tolist() for frame in steps.observation] == [[10], [200], [10]]
    assert steps.reward[:, 0].tolist() == [0, 6, 0]
    assert steps.terminal[:, 0].tolist() == [False, True, False]
