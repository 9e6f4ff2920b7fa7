"""Disagreement and BYOL-Hindsight against their formulas."""

import functools

import jax
import numpy as np
import optax

from blade_tpu.explorers import byol_hindsight, disagreement
from tests import literal
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny


def test_disagreement_rewards_the_variance_of_members_that_see_different_samples():
    config = tiny(method="disagreement")
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    result = alone(learner.curiosity, state.params, state, batch)[1]

    frames = np.float64(batch.steps.observation)
    standard = (frames - frames.mean((0, 1))) / frames.std((0, 1)).mean()
    members = [literal.flat(p) for _, p in sorted(state.params.explorer.items())]
    variance, errors = np.zeros(batch.action.shape), np.zeros((5, *batch.action.shape))
    for t, j in np.argwhere(batch.valid):
        now, then = (
            literal.encode(state.explorer.encoder, 255 * x) for x in standard[t : t + 2, j]
        )
        guesses = [literal.predictor(p, np.r_[now, np.eye(5)[batch.action[t, j]]]) for p in members]
        variance[t, j] = np.var(guesses, 0).mean()
        errors[:, t, j] = np.square(guesses - then).mean(-1)
    step_key = jax.random.fold_in(state.key, state.step)
    keys = [jax.random.fold_in(step_key, i) for i in batch.env_id]
    seen = np.stack([jax.random.bernoulli(key, 0.8, errors.shape[:2]) for key in keys], -1)
    assert_close(result.reward, variance)
    assert_close(result.losses, {"ensemble_loss": (errors * seen / 0.8).mean((1, 2)).sum()})


def test_disagreement_keeps_the_statistics_of_its_first_batch():
    fit, frames = disagreement.FixedFeatures.fitted, np.float32([[[1, 0]], [[5, 0]]])
    first = alone(fit, disagreement.FixedFeatures({}, np.zeros(2), np.float32(0)), frames)
    assert (first.mean.tolist(), first.deviation) == ([3, 0], 1)
    assert_close(alone(fit, first, 7 * frames), first, 0)


def hindsight_case():
    config = tiny(method="byol_hindsight")
    learner, state = learner_and_state(config)
    rng = np.random.default_rng(0)
    context, target = (rng.normal(size=(1, 2, 4, size)).astype(np.float32) for size in (7, 8))
    target /= np.linalg.norm(target, axis=-1, keepdims=True)
    keys = jax.random.split(jax.random.PRNGKey(0), 4)
    errors = functools.partial(learner.explorer.errors, typical=None)
    return errors, state.params.explorer["predictor"], keys, context, target


def test_hindsight_rewards_reconstruction_plus_invariance():
    errors, params, keys, context, target = hindsight_case()

    def tower(name, x):
        p = literal.flat(params["critic"][name])
        return literal.unit(literal.layer(p, "output", literal.relu(literal.layer(p, "hidden", x))))

    generator, reconstructor = (literal.flat(params[x]) for x in ("generator", "reconstructor"))
    expected = np.zeros((2, 4))
    for t, (contexts, targets) in enumerate(zip(context[0], target[0], strict=True)):
        vectors = [
            literal.predictor(generator, np.r_[b, z * 8**0.5, jax.random.normal(key, (2, 2))[t]])
            for b, z, key in zip(contexts, targets, keys, strict=True)
        ]
        for j, (b, z) in enumerate(zip(contexts, targets, strict=True)):
            scores = np.exp([tower("context", b) @ tower("vector", h) / 0.5 for h in vectors])
            guess = literal.predictor(reconstructor, np.r_[b, vectors[j]])
            expected[t, j] = literal.distance(guess, z) + 0.1 * np.log(scores[j] / scores.mean())
    assert_close(alone(errors, params, keys, context, target), (expected[None], expected[None]))


def test_a_step_of_hindsights_critic_raises_the_error_and_the_others_lower_it():
    errors, params, *inputs = hindsight_case()

    def error(params):
        return errors(params, *inputs)[0].mean()

    gradients = alone(jax.grad(error), params)
    for name, sign in ("critic", 1), ("generator", -1), ("reconstructor", -1):
        step = optax.tree.scale(-0.01 / optax.tree.norm(gradients[name]), gradients[name])
        moved = params | {name: optax.apply_updates(params[name], step)}
        assert np.sign(alone(error, moved) - alone(error, params)) == sign


def test_invariance_is_zero_when_the_vector_says_nothing_of_the_context():
    contexts = np.eye(4, dtype=np.float32)[None, None]
    assert_close(alone(byol_hindsight.invariance, contexts, np.ones_like(contexts)), 0)
    assert (alone(byol_hindsight.invariance, contexts, contexts) > 1).all()
