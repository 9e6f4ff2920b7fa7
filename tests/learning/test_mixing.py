import jax
import numpy as np
import pytest

from blade_tpu.errors import InputError
from blade_tpu.learning import mixing
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny


def factors(mean_rewards):
    def update(state, reward):
        state = mixing.updated(state, reward)
        return state, state.factor

    return np.asarray(jax.lax.scan(update, mixing.Mixing.initial(), np.float32(mean_rewards))[1])


@pytest.mark.parametrize("reward", [1e-6, 50, -1])
def test_lambda_rises_to_its_limit_under_a_flat_score_of_any_size(reward):
    assert factors([reward] * 1000)[-1] == 100


@pytest.mark.parametrize(("before", "after"), [(0.1, 0.8), (-1, -0.2)])
def test_lambda_falls_when_the_score_rises(before, after):
    assert factors([before] * 1000 + [after] * 150)[-1] < 10


def test_lambda_stays_until_the_game_pays_and_never_vanishes():
    assert (factors(np.zeros(500)) == 1).all()
    assert factors(1.01 ** np.arange(500))[-1] == pytest.approx(0.1)


def test_the_learner_mixes_with_the_adapted_weight_and_moves_it_by_the_games_reward():
    config = tiny(regime="mixed", mixing_rule="adaptive")
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    mix = mixing.Mixing(*np.float32([0, 9, 30]))
    loss, (after, metrics, _) = alone(learner.loss, state.params, state.replace(mix=mix), batch)
    fixed = learner_and_state(tiny(regime="mixed", intrinsic_weight=3))[0]
    assert_close(loss, alone(fixed.loss, state.params, state.replace(mix=None), batch)[0])
    assert_close((metrics["intrinsic_weight"], after.mix.factor), (3, 30.3))
    assert_close(after.mix.fast, 0.05 * batch.steps.reward[1:][batch.valid].mean())


def test_an_adaptive_mix_without_a_game_reward_is_refused():
    with pytest.raises(InputError, match="needs --regime=mixed"):
        tiny(mixing_rule="adaptive")
