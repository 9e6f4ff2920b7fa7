"""The noises that other papers use, against their definitions."""

import jax
import numpy as np
import pytest

from blade_tpu.envs import catalog
from blade_tpu.errors import InputError
from tests.support import rows, tiny, train

DOOR_KEY = "gym:minigrid:MiniGrid-DoorKey-5x5-v0"
KEYS = jax.random.split(jax.random.PRNGKey(0), 400)


def shown(env, noise, value):
    """400 draws of the main part, and the noise."""
    noise = catalog.noise(tiny(env=env, noise=noise))
    noise.measure()
    clean = jax.tree.map(lambda x: x + np.array(value, x.dtype), noise.clean.blank())
    seen = noise.spec.main_of(jax.vmap(noise.observation, (None, 0))(clean, KEYS))
    assert (seen.shape[1:], seen.dtype) == (noise.spec.main.shape, noise.spec.main.dtype)
    return np.float64(seen), noise


def test_gaussian_noise_has_the_strength_of_each_kind():
    assert shown("Pong", "gaussian", 128)[0].std() == pytest.approx(40, 0.01)
    assert np.mean(shown("Pong", "gaussian", 0)[0] == 0) == pytest.approx(0.505, 0.01)
    assert shown(DOOR_KEY, "gaussian", 2)[0].std() == pytest.approx(0.316, 0.02)
    # Under random play, the pole turns some ten times faster than the cart is far from home.
    deviations = shown("gym:CartPole-v1", "gaussian", 0)[0].std(0) / 0.3
    np.testing.assert_allclose(deviations, [0.1, 0.55, 0.1, 0.85], 0.35)


def test_boxes_cover_a_tenth_of_the_cells_whole():
    cells = (shown("Pong", "boxes", 7)[0] != 7).reshape(400, 12, 7, 12, 7).mean((2, 4))
    assert ((cells == 0) | (cells > 0.9)).all()
    assert np.mean(cells > 0) == pytest.approx(0.1, 0.05)


def test_the_television_fills_a_corner_or_adds_values():
    varies = shown("Pong", "tv", 7)[0].std(0)[..., 0] > 0
    assert varies.sum() == varies[:28, :28].sum() == 28 * 28
    grid, noise = shown(DOOR_KEY, "tv", 0)
    assert (grid[:, 2:] == 0).all() & (grid[:, :, 2:] == 0).all()
    assert (grid.max((0, 1, 2)) + 1).tolist() == list(noise.spec.main.valid_codes)
    assert (shown("gym:CartPole-v1", "tv", 0)[0].std(0) > 0).tolist() == [False] * 4 + [True] * 8


@pytest.mark.parametrize(
    "env", [DOOR_KEY, "gym:minigrid:MiniGrid-GoToDoor-5x5-v0", "gym:CartPole-v1"]
)
def test_the_further_action_redraws_the_television_and_does_nothing_else(env):
    config = tiny(env=env, noise="tv")
    noise = catalog.noise(config)
    switch = noise.clean.num_actions
    assert noise.spec.num_actions == switch + 1
    assert [bool(noise.redraws(x, 0)) for x in (0, switch)] == [False, True]
    envs = config.family(config, [0])
    before = envs.reset().observation
    steps = [envs.step(np.array([noise.executed(switch, 0, 0.0)])) for _ in range(10)]
    jax.tree.map(np.testing.assert_array_equal, steps[-1].observation, before)
    assert [bool(step.last[0]) for step in steps] == [False] * 9 + [True]


@pytest.mark.parametrize(
    ("env", "noise"),
    [
        (DOOR_KEY, "boxes"),
        (DOOR_KEY, "pixel"),
        ("gym:CartPole-v1", "boxes"),
        ("gym:Pendulum-v1", "tv"),
    ],
)
def test_a_noise_that_does_not_suit_is_refused(env, noise):
    with pytest.raises(InputError, match=f"--noise={noise} needs"):
        tiny(env=env, noise=noise)


@pytest.mark.parametrize(("env", "noise"), [(DOOR_KEY, "gaussian"), ("maze", "tv")])
def test_a_run_trains_under_them(tmp_path, env, noise):
    train(tmp_path, 2, env=env, noise=noise, method="rnd")
    assert rows(tmp_path)[-1]["intrinsic_reward_raw"] > 0
