import jax
import numpy as np
import optax
import pytest

from tests import literal
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny, updated


def gradients(config, batch):
    learner, state = learner_and_state(config)
    return alone(learner.gradients, state, batch)


def test_the_whole_loss_matches_the_formulas():
    config = tiny(regime="mixed")
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    params, valid = state.params, batch.valid
    _, (after, metrics, _) = gradients(config, batch)

    intrinsic = np.float64(alone(learner.curiosity, params, state, batch)[1].reward)
    extrinsic = batch.steps.reward[1:]
    reward = 0.01 * (extrinsic / extrinsic[valid].std() + 0.1 * intrinsic / intrinsic[valid].std())
    history = literal.histories(params.agent, batch)
    policy, value_head = (
        literal.flat(params.agent["policy"]),
        literal.flat(params.agent["value_hidden"]),
    )
    logits = literal.layer(policy, "logits", literal.relu(literal.layer(policy, "hidden", history)))
    hidden = literal.relu(literal.layer(value_head, "hidden", history))
    value = (hidden @ params.value_layer["w"] + params.value_layer["b"])[..., 0]
    returns = literal.lambda_returns(config, reward, value, batch.steps)
    advantage = (returns - value[:-1]) / returns[valid].std()
    expected = literal.vmpo(config, 0.5, 0.5, logits, advantage, batch)
    expected["value_loss"] = 0.5 * np.mean(advantage**2 * valid)
    expected["total_loss"] = sum(expected.values()) + metrics["world_model_loss"]
    expected |= {"popart_mean": returns[valid].mean(), "popart_scale": returns[valid].std()}
    assert_close({name: metrics[name] for name in expected}, expected, 5e-5)

    layer, popart = after.params.value_layer, after.popart
    assert_close((hidden @ layer["w"] + layer["b"])[..., 0] * popart.scale + popart.shift, value)


@pytest.mark.parametrize(("regime", "matters"), [("intrinsic", False), ("mixed", True)])
def test_game_rewards_reach_the_gradient_only_in_the_mixed_regime(regime, matters):
    config = tiny(regime=regime)
    batch = random_batch(config)
    other = batch.replace(steps=batch.steps.replace(reward=-batch.steps.reward))
    change = optax.tree.norm(
        optax.tree.sub(gradients(config, batch)[0], gradients(config, other)[0])
    )
    assert (change > 0) == matters


@pytest.mark.parametrize("regime", ["mixed", "intrinsic"])
def test_the_intrinsic_reward_changes_the_policy_gradient(regime):
    config = tiny(regime=regime)
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    # The target encoder reaches the policy head through the reward alone.
    other = state.replace(explorer=jax.tree.map(np.flip, state.explorer))
    first, second = (alone(learner.gradients, s, batch)[0].agent["policy"] for s in (state, other))
    assert optax.tree.norm(optax.tree.sub(first, second)) > 1e-5


def test_masked_steps_add_nothing():
    config = tiny(regime="mixed")
    batch, (_, state) = random_batch(config), learner_and_state(config)
    batch.steps.first[:] = True
    by_params, (after, metrics, _) = gradients(config, batch)
    assert all(np.isfinite(x) for x in metrics.values())
    assert optax.tree.norm((by_params.agent, by_params.explorer, by_params.value_layer)) == 0
    assert_close((after.reward_moments, after.popart), (state.reward_moments, state.popart), 0)


def test_targets_follow_their_schedules():
    config = tiny(regime="mixed")
    batch, (learner, start) = random_batch(config), learner_and_state(config)
    first, _ = updated(learner, start, [batch], 1)
    average = jax.tree.map(
        lambda old, new: 0.99 * old + 0.01 * new,
        start.explorer.encoder,
        first.params.agent["encoder"],
    )
    assert_close(first.explorer, average, 1e-6)
    assert_close(first.target_params, start.target_params, 0)
    second, _ = updated(learner, first, [batch], 1)
    assert_close(second.target_params, second.params.agent, 0)
