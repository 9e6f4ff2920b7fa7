import functools

import jax
import numpy as np
import pytest
import rlax

from blade_tpu.explorers.moments import Moments, updated
from blade_tpu.learning import rewards, values
from tests import literal
from tests.support import alone, assert_close, steps_with_ends, tiny


def test_first_batch_of_ones_and_threes_has_deviation_one():
    batch = np.array([[1.0, 3.0], [3.0, 1.0]])
    moments = alone(updated, Moments.initial(), batch, batch > 0, 0.99)
    assert_close((moments.deviation, 1 - moments.decay_product), (1, 1 - 0.99))


@pytest.mark.parametrize("regime", ["mixed", "intrinsic"])
def test_normalising_and_mixing_match_the_paper(regime):
    config, rng = tiny(regime=regime), np.random.default_rng(0)
    mix = functools.partial(rewards.mix, config)
    moments = {kind: Moments.initial() for kind in ("extrinsic", "intrinsic")}
    sums = {kind: np.zeros(2) for kind in moments}
    for n in range(1, 5):
        raw, valid = {kind: n * rng.random((6, 2)) for kind in moments}, rng.random((6, 2)) < 0.8
        reward, moments, _ = alone(mix, moments, raw, valid)
        scaled = {}
        for kind, batch in raw.items():
            sums[kind] = 0.99 * sums[kind] + 0.01 * np.array(
                [batch[valid].mean(), (batch[valid] ** 2).mean()]
            )
            mean, square = sums[kind] / (1 - 0.99**n)
            scaled[kind] = valid * batch / np.sqrt(max(square - mean**2, 0) + 1e-8)
        mixed = scaled["extrinsic"] + 0.1 * scaled["intrinsic"]
        assert_close(
            reward / (1 - config.discount),
            mixed if regime == "mixed" else scaled["intrinsic"],
            5e-5,
        )


def centred(game, curiosity=0.0, terminal=False):
    raw = {"extrinsic": np.float32(game), "intrinsic": np.zeros_like(game, "f") + curiosity}
    config = tiny(regime="mixed", reward_norm="centred")
    mix, moments = functools.partial(rewards.mix, config), rewards.initial_moments(config)
    return alone(mix, moments, raw, np.ones(np.shape(game), bool), 1, terminal)[0] / 0.01


@pytest.mark.parametrize("constant", [-1, 1e-9, 1e6])
def test_a_constant_reward_of_any_size_leaves_curiosity_as_it_is(constant):
    curiosity = np.float32([[1, 3]])
    assert_close(centred([[constant] * 2], curiosity), np.array([[-0.1, 0.1]]), 1e-3)


def test_a_game_over_is_paid_the_constant_of_all_later_steps():
    reward = centred([[-1, -1]], curiosity=5, terminal=np.array([[False, True]]))
    constant = 1 / np.mean([1, 100])  # Added to each step, and to the 99 that a game over saves.
    assert_close(reward, np.array([[-1 + constant, -1 + 100 * constant]]), 1e-3)


def returns(reward, value, ends=(), **settings):
    steps = steps_with_ends(len(reward), 1, ends)
    column = functools.partial(np.expand_dims, axis=1)
    return values.lambda_returns(
        tiny(**settings), column(np.float32(reward)), column(np.float32(value)), steps
    )[:, 0]


def test_returns_discount_the_scaled_rewards():
    assert_close(
        returns([0, 0, 1], [0] * 4, discount=0.5, return_lambda=1), np.array([0.25, 0.5, 1])
    )


@pytest.mark.parametrize(("game_over", "advantage"), [(False, 1.997), (True, -1)])
def test_a_time_limit_bootstraps_and_a_game_over_does_not(game_over, advantage):
    assert_close(returns([1], [2, 3], [(1, 0, game_over)], discount=0.999)[0] - 2, advantage)


def test_values_do_not_leak_from_the_next_episode():
    targets = returns([0] * 4, [1, 1, 1, 100, 100], [(2, 0, False)], discount=0.999)
    assert_close(targets[1] - 1, -0.001)


def test_returns_match_v_trace_and_carry_no_gradient():
    config, rng = tiny(), np.random.default_rng(0)
    steps = steps_with_ends(9, 3, [(2, 0, True), (6, 0, False), (9, 1, True), (0, 2, False)])
    reward, value, valid = rng.normal(size=(9, 3)), rng.normal(size=(10, 3)), ~steps.first[1:]
    actual = np.asarray(values.lambda_returns(config, reward, value, steps))
    assert_close(actual[valid], literal.lambda_returns(config, reward, value, steps)[valid])
    assert not jax.grad(lambda v: values.lambda_returns(config, reward, v, steps).sum())(
        value
    ).any()


def test_popart_preserves_outputs_and_normalises_with_the_new_statistics():
    targets, valid = np.array([[8.0, 12.0, 1e3]]), np.array([[True, True, False]])
    old = values.initial_popart()
    new = alone(functools.partial(values.updated_popart, tiny()), old, targets, valid, 0)
    new = jax.device_put(new)
    assert_close((new.shift, new.scale, values.normalise(new, 14.0)), (10, 2, 2))
    layer, hidden = {"w": np.array([[0.5], [-2.0]]), "b": np.array([3.0])}, np.array([[1.0, 4.0]])
    after = values.normalised_value(rlax.pop(layer, old, new), hidden)
    assert_close(values.unnormalise(new, after), values.normalised_value(layer, hidden))


def test_popart_steps_by_its_step_size_whatever_the_batch_size():
    update = functools.partial(values.updated_popart, tiny(popart_step=0.01))
    new = alone(update, values.initial_popart(), np.full((50, 4), 7.0), np.ones((50, 4), bool), 500)
    assert_close(new.shift, 0.07)
