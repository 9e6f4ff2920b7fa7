import jax
import numpy as np
import pytest
from scipy import stats

from blade_tpu.learning import vmpo
from blade_tpu.spaces.actions import Continuous, Discrete, MultiDiscrete
from tests.support import alone, assert_close, tiny

WORDS = jax.random.bits(jax.random.PRNGKey(0), (40_000,))
BOX = Continuous((0.0, -1e38), (4.0, 1e38), (2,))
ONLINE, ACTING = np.float32([0.3, -1, 0.5, -2]), np.float32([0.1, 0, 0, -1])


def gaussian(policy):
    return policy[:2], 0.7 * np.log2(1 + np.exp(policy[2:])) + 1e-3


def test_a_gaussian_policy_draws_what_it_scores():
    (mean, deviation), (old_mean, old_deviation) = gaussian(ONLINE), gaussian(ACTING)
    drawn = np.asarray(BOX.sample(np.tile(ONLINE, (len(WORDS), 1)), WORDS))
    assert_close([drawn.mean(0), drawn.std(0)], [mean, deviation], 0.02)
    terms = BOX.terms(ONLINE, ACTING, drawn[0])
    assert_close(terms.log_probability, stats.norm(mean, deviation).logpdf(drawn[0]).sum(), 1e-4)
    assert_close(terms.entropy, stats.norm(mean, deviation).entropy().sum())

    def kl(mean, deviation):
        old, new = stats.norm(old_mean, old_deviation), stats.norm(mean, deviation)
        x = old.ppf((np.arange(10**5)[:, None] + 0.5) / 10**5)
        return (old.logpdf(x) - new.logpdf(x)).mean(0).sum()

    expected = kl(mean, old_deviation), kl(old_mean, deviation)
    assert_close((terms.kl, terms.spread_kl), expected, 1e-3)


def test_only_bounded_entries_are_scaled_and_clipped():
    actions = np.float32([[0.5, 7], [-3, -7]])
    assert BOX.to_env(actions).tolist() == [[3, 7], [0, -7]]
    assert BOX.from_env(np.array([[3, 7]])).tolist() == [[0.5, 7]]
    assert BOX.as_vector(actions).tolist() == [[0.5, 7], [-1, -7]]


def test_the_mean_and_the_spread_each_have_their_own_bound():
    config, valid = tiny(env="gym:Pendulum-v1"), np.ones((2, 2), bool)
    terms = BOX.terms(*(np.tile(x, (2, 2, 1)) for x in (ONLINE, ACTING, ONLINE[:2])))

    def loss(multipliers):
        return vmpo.losses(config, multipliers, terms, np.eye(2), valid)[0]["kl_multiplier_loss"]

    slopes = alone(jax.grad(loss), vmpo.Multipliers.initial(config, True))
    assert_close(slopes.kl, config.kl_bound - terms.kl[0, 0])
    assert_close(slopes.spread_kl, config.spread_kl_bound - terms.spread_kl[0, 0])


def test_several_choices_are_drawn_and_scored_independently():
    actions, shares = MultiDiscrete((Discrete(2), Discrete(3)), (2,)), [0.2, 0.8, 0.5, 0.3, 0.2]
    logits = np.log(np.float32(shares))
    drawn = np.asarray(actions.sample(np.tile(logits, (len(WORDS), 1)), WORDS))
    joint = np.histogram2d(*drawn.T, bins=(2, 3))[0] / len(drawn)
    assert_close(joint, np.outer(shares[:2], shares[2:]), 0.01)
    terms = actions.terms(logits, np.zeros(5, np.float32), np.array([1, 2]))
    assert terms.log_probability == pytest.approx(np.log(0.8 * 0.2))
    assert_close(terms.kl, stats.entropy([1, 1], shares[:2]) + stats.entropy([1] * 3, shares[2:]))
