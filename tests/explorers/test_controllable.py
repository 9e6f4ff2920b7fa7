import jax
import numpy as np
import pytest

from blade_tpu.explorers import controllable
from blade_tpu.types import Batch
from tests.support import SPEC, alone, assert_close, learner_and_state, random_batch, tiny


def test_traces_go_on_across_sequences_and_restart_with_each_episode():
    config = tiny()
    traces, expected, decay = 0, np.zeros((4, 5, 5)), controllable.TRACE_DECAYS[:, None]
    for seed in range(2):
        batch = random_batch(config, seed)
        batch.steps.first[0, 2] = True  # As after a resume on Atari.
        for env in range(4):
            for first, action in zip(
                batch.steps.first[:, env], [None, *batch.action[:, env]], strict=True
            ):
                if action is not None:
                    expected[env] = decay * expected[env] + (1 - decay) * np.eye(5)[action]
                expected[env] *= not first
        traces = traces_of(batch, traces)[-1]
        assert_close(traces, expected)


def traces_of(batch, before=0):
    before = before + np.zeros((len(batch.env_id), 5, 5), np.float32)
    return controllable.action_traces(
        before, SPEC.actions.as_vector(batch.action), batch.steps.first
    )


def walks_with_noise_that_noop_redraws(length=100, count=256, noises=3):
    """Latents are [position, loud noise]. Actions 1 and 2 move left and right."""
    rng = np.random.default_rng(0)
    action = rng.integers(0, 5, (length + 1, count))
    position = np.cumsum((action[1:] == 2) * 1.0 - (action[1:] == 1), 0)
    last_noop = np.maximum.accumulate((action[1:] == 0) * np.arange(length)[:, None])
    noise = rng.normal(0, 10, (length, count, noises))[last_noop, np.arange(count)]
    batch = Batch.of(1, SPEC, None, action, np.zeros(action.shape, bool))
    return np.float32(np.concatenate([position[..., None], noise], -1)), batch


def test_the_projection_keeps_the_position_and_drops_louder_noise_that_an_action_redraws():
    latents, batch = walks_with_noise_that_noop_redraws()
    weights, variance = jax.jit(controllable.projection)(fitted(latents, batch))
    kept = np.square(weights).sum(1) * latents.var((0, 1))
    assert latents[..., 1:].var((0, 1)).sum() > 10 * latents[..., 0].var()
    assert kept[0] > 20 * kept[1:].sum()
    assert_close(variance, (latents @ weights).var((0, 1)).sum(), 1e-3)


def fitted(latents, batch, before=None):
    before = before or controllable.Regression.initial(latents.shape[-1], 5)
    return alone(controllable.updated, before, latents, traces_of(batch), batch.env_id)


def test_wide_noise_is_fitted_by_chance_but_earns_no_trust_until_it_holds_a_position():
    latents, batch = walks_with_noise_that_noop_redraws(count=32, noises=200)
    noise_alone = fitted(latents[..., 1:], batch)
    assert controllable.projection(noise_alone)[1] > 2
    assert controllable.trust(noise_alone) == 0
    assert controllable.trust(fitted(latents[..., :20], batch)) == 1


def test_one_environment_has_nothing_to_hold_out_and_is_trusted():
    config = tiny(episodic_memory=256, batch_size=1)
    learner, state = learner_and_state(config)
    result = alone(learner.curiosity, state.params, state, random_batch(config, ends=()))[1]
    assert result.metrics["episodic_trust"] == 1
    assert controllable.projection(result.state.regression)[1] > 0


@pytest.mark.parametrize(("noises", "decay"), [(0, 0.7), (199, 0.98)])
def test_a_small_batch_for_its_latents_is_remembered_for_longer(noises, decay):
    latents, batch = walks_with_noise_that_noop_redraws(count=2, noises=noises)
    twice = fitted(latents, batch, fitted(latents, batch))
    assert_close(twice.weight, 1 + decay)


def test_a_world_in_which_nothing_varies_projects_to_zero():
    weights, variance = controllable.projection(controllable.Regression.initial(4, 5))
    assert not np.any(weights)
    assert variance == 0


def test_wide_latents_that_collapse_onto_a_line_stay_finite():
    rng = np.random.default_rng(0)
    rows = np.c_[rng.normal(size=(1024, 1)) * rng.normal(size=2048), rng.random((1024, 25))]
    halves = np.stack([np.cov(half.T, dtype=np.float32) for half in np.split(rows, 2)])
    regression = controllable.Regression(halves, np.float32(1), 2048)
    assert np.isfinite(controllable.trust(regression))
    assert np.isfinite(controllable.projection(regression)[1])
