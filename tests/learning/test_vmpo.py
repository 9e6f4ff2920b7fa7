import jax
import numpy as np
import pytest

from blade_tpu.learning import vmpo
from tests import literal
from tests.support import SPEC, alone, assert_close, random_batch, tiny

CONFIG = tiny()
BATCH = random_batch(CONFIG)
LOGITS = np.random.default_rng(1).normal(size=BATCH.logits.shape).astype(np.float32)
ADVANTAGE = np.random.default_rng(2).normal(size=BATCH.action.shape).astype(np.float32)


def losses_and_jacobian(*arguments):
    def losses(multipliers, logits, advantage):
        terms = SPEC.actions.terms(logits, BATCH.logits, BATCH.action)
        return vmpo.losses(CONFIG, multipliers, terms, advantage, BATCH.valid)[0]

    return losses(*arguments), jax.jacrev(losses, (0, 1, 2))(*arguments)


def evaluate(eta=0.7, alpha=0.4, advantage=ADVANTAGE):
    return alone(losses_and_jacobian, vmpo.Multipliers(eta, alpha), LOGITS, advantage)


def test_losses_match_the_formulas():
    assert_close(evaluate()[0], literal.vmpo(CONFIG, 0.7, 0.4, LOGITS, ADVANTAGE, BATCH))


def test_gradients_stay_where_they_belong():
    jacobian = evaluate()[1]
    assert jacobian["policy_loss"][0].temperature == jacobian["kl_loss"][0].kl == 0
    assert not jacobian["kl_multiplier_loss"][1].any()
    for _, by_logits, by_advantage in jacobian.values():
        assert not by_advantage.any()
        assert not by_logits[~BATCH.valid].any()


def test_equal_advantages_give_the_temperature_its_bound_as_gradient():
    jacobian = evaluate(advantage=np.full_like(ADVANTAGE, 3))[1]
    assert_close(jacobian["temperature_loss"][0].temperature, 0.01)


def test_a_negative_multiplier_never_rewards_kl_and_can_recover():
    losses, jacobian = evaluate(alpha=-1.0)
    assert losses["kl_loss"] >= 0
    assert np.vdot(jacobian["kl_loss"][1], evaluate()[1]["kl_loss"][1]) >= 0
    projected = vmpo.Multipliers(0.5, -1.0).projected()
    assert evaluate(alpha=float(projected.kl))[1]["kl_multiplier_loss"][0].kl < 0


@pytest.mark.parametrize("offset", [-1e6, 0, 1e6])
def test_tiny_temperature_and_huge_advantages_imitate_the_best_step(offset):
    advantage = 1e4 * ADVANTAGE + np.float32(offset)
    losses, jacobian = evaluate(vmpo.SMALLEST_MULTIPLIER, advantage=advantage)
    assert all(np.isfinite(x).all() for x in jax.tree.leaves((losses, jacobian)))
    best = np.unravel_index(np.where(BATCH.valid, advantage, -np.inf).argmax(), advantage.shape)
    assert_close(losses["policy_loss"], -literal.log_softmax(LOGITS[best])[BATCH.action[best]])


def test_the_barrier_still_lifts_an_action_that_entropy_has_given_up():
    logits, config = LOGITS - np.float32([30, 0, 0, 0, 0]), CONFIG.replace(barrier_weight=0.5)

    def losses(logits):
        terms = SPEC.actions.terms(logits, BATCH.logits, BATCH.action)
        return vmpo.losses(config, vmpo.Multipliers(1.0, 1.0), terms, ADVANTAGE, BATCH.valid)[0]

    slopes = alone(jax.jacrev(losses), logits)
    assert_close(slopes["entropy_loss"][..., 0], np.zeros(ADVANTAGE.shape), 1e-9)
    assert_close(slopes["barrier_loss"][..., 0], -0.5 / 5 * BATCH.valid / ADVANTAGE.size)
