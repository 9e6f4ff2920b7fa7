"""Each method's loss and reward against the paper's formulas, and where its gradients go."""

import functools

import jax
import numpy as np
import optax
import pytest

from blade_tpu.explorers import blade, rnd, world_model
from tests import literal
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny


def curiosity(config, batch):
    learner, state = learner_and_state(config)
    return state, alone(learner.curiosity, state.params, state, batch)[1]


def draws_of(config, state, batch):
    step_key = jax.random.fold_in(state.key, state.step)
    keys = np.stack([jax.random.fold_in(step_key, i) for i in batch.env_id])
    return jax.device_get(
        jax.jit(blade.draw, static_argnums=(0, 2))(config, keys, len(batch.action))
    )


@pytest.mark.parametrize(
    ("horizon", "output"), [(1, "noise"), (3, "noise"), (6, "noise"), (3, "latent")]
)
def test_blade_matches_the_paper(horizon, output):
    config = tiny(horizon=horizon, denoiser_output=output)
    batch = random_batch(config)
    state, result = curiosity(config, batch)
    draws, p = draws_of(config, state, batch), literal.flat(state.params.explorer["predictor"])

    def errors(t, k, j, context, target):
        at = (k - 1, t, j)
        passes = (draws.level[at], draws.training_noise[at]), (config.kappa, draws.reward_noise[at])
        return [
            literal.distance(literal.denoised(config, p, context, target, *x), target)
            for x in passes
        ]

    loss, reward = literal.world_model(config, state, batch, errors)
    assert_close((result.losses["world_model_loss"], result.reward), (5 * loss, reward))


def test_byol_explore_matches_the_paper():
    config = tiny(method="byol_explore", batch_size=2)
    batch = random_batch(config)
    state, result = curiosity(config, batch)
    p = literal.flat(state.params.explorer["predictor"])

    def errors(t, k, j, context, target):
        return [literal.distance(literal.predictor(p, context), target)] * 2

    loss, reward = literal.world_model(config, state, batch, errors)
    assert_close((result.losses["world_model_loss"], result.reward), (5 * loss, reward))


def test_centred_targets_lose_the_batchs_mean_and_keep_it_for_scoring():
    config = tiny(method="byol_explore", target_latents="centred")
    batch = random_batch(config)
    state, result = curiosity(config, batch)
    latents = np.array(
        [
            [literal.encode(state.explorer.encoder, o) for o in row]
            for row in batch.steps.observation
        ]
    )
    centre = latents.mean((0, 1))
    assert_close(result.latents, np.apply_along_axis(literal.unit, -1, latents - centre))
    after = learner_and_state(config)[0].explorer.next_state(
        result.state, state.params.agent["encoder"]
    )
    assert_close(after.centre, centre)


def test_rnd_matches_the_paper():
    config = tiny(method="rnd")
    batch = random_batch(config)
    state, result = curiosity(config, batch)
    error = np.zeros(batch.steps.first.shape)
    for at in np.ndindex(error.shape):
        guess, fixed = (
            literal.encode(p, batch.steps.observation[at])
            for p in (state.params.explorer, state.explorer)
        )
        error[at] = np.sum((guess - fixed) ** 2)
    assert_close(
        (result.losses["rnd_loss"], result.reward), (error.mean(), error[1:] * batch.valid)
    )


def test_icm_matches_the_paper():
    config = tiny(method="icm")
    batch = random_batch(config)
    state, result = curiosity(config, batch)
    params = state.params.explorer
    inverse, forward = literal.flat(params["inverse"]), literal.flat(params["forward"])
    surprise, error = np.zeros((2, *batch.action.shape))
    for t, j in np.argwhere(batch.valid):
        now, then = (
            literal.encode(params["encoder"], o) for o in batch.steps.observation[t : t + 2, j]
        )
        action = batch.action[t, j]
        surprise[t, j] = -literal.log_softmax(literal.predictor(inverse, np.r_[now, then]))[action]
        guess = literal.predictor(forward, np.r_[now, forward["embeddings"][action]])
        error[t, j] = np.sum((guess - then) ** 2)
    assert_close(result.losses, {"inverse_loss": surprise.mean(), "forward_loss": error.mean()})
    assert_close(result.reward, error)


def test_baselines_reward_the_sum_of_squares():
    assert rnd.squared_error(np.array([1.0, 2.0]), np.zeros(2)) == 5


def test_noise_levels_are_uniform_and_noise_is_gaussian_with_variance_one_over_n():
    config = tiny(noise_levels=10, latent_size=16)
    draws = jax.device_get(blade.draw(config, jax.random.split(jax.random.PRNGKey(0), 50), 200))
    shares = np.bincount(draws.level.ravel()) / draws.level.size
    np.testing.assert_allclose(shares, [0] + [0.1] * 10, atol=0.01)
    training, reward = draws.training_noise.ravel() * 4, draws.reward_noise.ravel() * 4
    for noise in training, reward:
        np.testing.assert_allclose([np.mean(noise**n) for n in (1, 2, 4)], [0, 1, 3], atol=0.03)
    assert abs(np.mean(training * reward)) < 0.01


def test_reordering_environments_only_reorders_rewards():
    config, order = tiny(), np.array([2, 0, 3, 1])
    batch = random_batch(config)
    shuffled = jax.tree.map(lambda x: x[:, order], batch.replace(history=None, env_id=None))
    shuffled = shuffled.replace(history=batch.history[order], env_id=batch.env_id[order])
    assert_close(
        curiosity(config, shuffled)[1].reward, curiosity(config, batch)[1].reward[:, order]
    )


def gradient_norms(config, pick):
    learner, state = learner_and_state(config)

    def value(params, explorer_state):
        result = learner.curiosity(
            params, state.replace(explorer=explorer_state), random_batch(config)
        )[1]
        return pick(result)

    gradients = alone(jax.grad(value, (0, 1)), state.params, state.explorer)
    return gradients[0], lambda tree: float(optax.tree.norm(tree)), gradients[1]


@pytest.mark.parametrize("method", ["blade", "byol_explore", "byol_hindsight"])
def test_world_model_trains_the_shared_networks_but_not_the_target(method):
    params, norm, target = gradient_norms(
        tiny(method=method), lambda r: r.losses["world_model_loss"]
    )
    assert (
        min(map(norm, [params.agent["encoder"], params.agent["core"], *params.explorer.values()]))
        > 0
    )
    assert norm(target) == norm(params.agent["policy"]) == 0


def test_icms_forward_loss_trains_only_its_predictor():
    params, norm, _ = gradient_norms(tiny(method="icm"), lambda r: r.losses["forward_loss"])
    assert norm(params.explorer["forward"]) > 0
    assert norm((params.agent, params.explorer["encoder"], params.explorer["inverse"])) == 0


def test_zero_latents_give_finite_errors_and_gradients():
    error = functools.partial(
        world_model.prediction_error, unit_target=world_model.unit(np.zeros(4))
    )
    assert all(np.isfinite(x).all() for x in jax.value_and_grad(error)(np.zeros(4)))


def test_spread_is_zero_for_collapsed_latents_and_one_for_opposite_ones():
    assert alone(world_model.spread, np.ones((2, 3, 1))) == 0
    assert alone(world_model.spread, np.array([[[1.0], [-1.0]]])) == 1
