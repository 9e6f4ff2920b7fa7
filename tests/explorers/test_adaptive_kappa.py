import jax
import numpy as np

from blade_tpu.explorers import adaptive_kappa
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny


def test_the_level_falls_from_kappa_to_one_as_more_error_is_expected():
    expected = np.array([-1, 0, 0.1, 0.3, 100])
    assert adaptive_kappa.level(16, expected, 0.1).tolist() == [16, 16, 4, 2, 1]


def test_it_is_blade_at_the_level_that_the_expected_error_gives():
    config = tiny(kappa_rule="adaptive", kappa=16)
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    params = jax.tree.map(np.copy, state.params)
    head = params.explorer["predictor"]["expected_error"]
    head["expected_w"][:], head["expected_b"][:] = 0, 0.5
    state = state.replace(explorer=state.explorer.replace(typical_error=np.float32(0.5)))
    result = alone(learner.curiosity, params, state, batch)[1]
    fixed = alone(learner_and_state(tiny(kappa=4))[0].curiosity, params, state, batch)[1]
    assert_close((result.reward, result.losses), (fixed.reward, fixed.losses))
    assert_close(result.state.typical_error, fixed.losses["world_model_loss"] / 5)


def test_the_expected_error_moves_towards_the_real_one_and_trains_nothing_else():
    _, state = learner_and_state(tiny(kappa_rule="adaptive"))
    params = jax.tree.map(np.copy, state.params.explorer["predictor"])
    params["expected_error"]["expected_w"][:], params["expected_error"]["expected_b"][:] = 1e-9, 0.5

    def trained(params, context, error):
        return adaptive_kappa.expectation(params["expected_error"], context, error)[1].sum()

    inputs = np.ones((1, 7), np.float32), np.float32([2])
    by_params, by_context, by_error = jax.grad(trained, (0, 1, 2))(params, *inputs)
    assert_close(by_params["expected_error"]["expected_b"], 2 * (0.5 - 2))
    assert (np.any(by_context), by_error.tolist()) == (False, [1])
