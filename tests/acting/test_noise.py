"""The three noises, as the actor applies them."""

import functools

import jax
import numpy as np
import pytest

from blade_tpu.acting import actor, seeds
from blade_tpu.spaces.actions import Discrete
from blade_tpu.types import EnvSpec
from tests.support import learner_and_state, tiny

IMAGE = EnvSpec((6, 6, 1), Discrete(5))


def act(noise, count=3, length=40, spec=IMAGE, pixel=0):
    """Acts on a constant screen, with a new episode every 20 steps."""
    config = tiny(noise=noise)
    noisy = config.components["noise"](config, spec)
    learner, state = learner_and_state(config, noisy.spec)
    player = actor.Actor(learner.agent, noisy)
    screen = np.full((count, *spec.observation_shape), pixel, np.uint8)

    def step(now, first):
        words = actor.random_words(now, now.clock)
        now, percept, logits = player.act(state.target_params, now, screen, first, words)
        return now, (now.chosen, now.executed, percept, logits)

    first = np.tile(np.arange(length)[:, None] % 20 == 0, count)
    start = player.initial_state(jax.random.split(jax.random.PRNGKey(0), count))
    return first, *jax.device_get(jax.jit(functools.partial(jax.lax.scan, step))(start, first)[1])


def redrawn(observations):
    return (observations[1:] != observations[:-1]).any((2, 3, 4))


def test_a_tenth_of_actions_stick_and_the_agent_records_its_own_choice():
    first, chosen, executed, percept, _ = act("sticky", count=2000, length=100)
    before = np.where(first, 0, np.roll(executed, 1, 0))
    visible = chosen != before
    assert visible.sum() > 100_000
    assert abs(np.mean(executed[visible] == before[visible]) - 0.1) < 0.005
    assert ((executed == chosen) | (executed == before)).all()
    np.testing.assert_array_equal(
        percept.previous_action, np.where(first, 0, np.roll(chosen, 1, 0))
    )


def test_without_noise_nothing_changes_and_actions_follow_the_policy():
    _, chosen, executed, percept, logits = act("none", count=2000, pixel=10)
    np.testing.assert_array_equal(chosen, executed)
    assert (percept.observation == 10).all()
    assert_shares = functools.partial(np.testing.assert_allclose, atol=0.006)
    assert_shares(np.eye(5)[chosen].mean((0, 1)), jax.nn.softmax(logits).mean((0, 1)))


@pytest.mark.parametrize(("pixel", "seen"), [(0, [0, 1, 255]), (255, [0, 254, 255])])
def test_pixel_noise_is_uniform_wraps_round_and_is_new_at_each_step(pixel, seen):
    observations = act("pixel", count=20, pixel=pixel)[3].observation
    values, counts = np.unique(observations, return_counts=True)
    assert values.tolist() == seen
    np.testing.assert_allclose(counts / counts.sum(), 1 / 3, atol=0.01)
    assert redrawn(observations).all()
    assert (observations[:, 0] != observations[:, 1]).any()


def test_actionable_noise_is_redrawn_only_at_a_reset_and_after_a_no_op():
    first, _, executed, percept, _ = act("actionable", count=20)
    assert (executed == 0).any()
    np.testing.assert_array_equal(redrawn(percept.observation), first[1:] | (executed[:-1] == 0))


def test_in_the_maze_noise_fills_its_own_channels():
    observations = act("pixel", spec=EnvSpec((5, 5, 2), Discrete(5), noise_channels=1), pixel=7)[
        3
    ].observation
    assert (observations[..., :2] == 7).all()
    assert np.unique(observations[..., 2]).tolist() == [0, 255]


def test_runs_actors_resumes_and_evaluations_share_no_randomness():
    cases = [
        (seed, purpose, step, np.arange(4) + 4 * group)
        for seed in (0, 1)
        for group in (0, 1)
        for purpose in (seeds.Purpose.TRAINING, seeds.Purpose.EVALUATION)
        for step in (0, 1)
    ]
    assert len({seed for case in cases for seed in seeds.env_seeds(*case)}) == 64
    assert len({tuple(key) for case in cases for key in seeds.keys(*case)}) == 64
