import jax
import numpy as np
import pytest

from blade_tpu.explorers import controllable, episodic
from blade_tpu.trained.run import TrainedRun
from tests import literal
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny, updated

WHOLE = {"episodic_features": "latent", "episodic_power": 1, "episodic_exponent": 2}


def test_damping_matches_its_formula_across_sequences_and_episodes():
    config = tiny(method="byol_explore", episodic_memory=16, episodic_bandwidth=0.5, **WHOLE)
    learner, state = learner_and_state(config)
    undamped = learner_and_state(tiny(method="byol_explore"))[0]
    target, earlier = state.explorer.method, [[] for _ in range(config.batch_size)]
    last = memory = None
    for seed, ends in enumerate([[(2, 0, True)], [(5, 1, False)], [(1, 2, True)]]):
        batch = random_batch(config, seed, ends=ends)
        if last is not None:
            batch.steps.observation[0], batch.steps.first[0] = last.observation[-1], last.first[-1]
        last = batch.steps
        latents = np.array(
            [
                [literal.unit(literal.encode(target.encoder, o)) for o in row]
                for row in last.observation
            ]
        )
        pool = latents.reshape(-1, config.latent_size)
        bandwidth = 0.5 * np.mean([np.sum((a - b) ** 2) for a in pool for b in pool])
        n = np.zeros(batch.action.shape)
        for j, t in np.ndindex(n.T.shape):
            earlier[j] = [*([] if last.first[t, j] else earlier[j]), latents[t, j]]
            n[t, j] = sum(
                np.exp(-np.sum((z - latents[t + 1, j]) ** 2) / bandwidth) for z in earlier[j]
            )

        raw = alone(undamped.curiosity, state.params, state.replace(explorer=target), batch)[1]
        result = alone(learner.curiosity, state.params, state, batch, memory)[1]
        assert_close(result.reward, raw.reward / (1 + n) ** 2)
        state, memory = state.replace(explorer=result.state), result.memory


@pytest.mark.parametrize("lost_at", [2, 5, 6])  # Sequences meet at 6.
def test_a_lost_life_ends_the_memory_where_it_ends_the_return(lost_at):
    config = tiny(method="rnd", episodic_memory=16, **WHOLE)
    learner, state = learner_and_state(config)
    terminal = np.arange(13) == lost_at
    rewards, memory = [], None
    for start in (0, 6):
        batch = random_batch(config, ends=())
        batch.steps.observation[:, 0] = 7  # It stands still, so n counts its steps.
        batch.steps.terminal[:, 0] = terminal[start : start + 7]
        result = alone(learner.curiosity, state.params, state, batch, memory)[1]
        state, memory = state.replace(explorer=result.state), result.memory
        rewards += [*result.reward[:, 0]]
    n = np.r_[1 : lost_at + 1, : 12 - lost_at]
    assert_close(np.array(rewards) / rewards[lost_at], 1 / (1 + n) ** 2, 1e-4)


def test_a_bounded_memory_counts_a_long_episode_without_bias():
    # 30 steps in one place, and then 90 in another, with room to remember 8.
    latents = jax.nn.one_hot(np.array([0] * 30 + [1] * 91)[:, None], 2)
    never = np.zeros((13, 1), bool)

    def count_of_the_first_place(key):
        memory = episodic.Memory(np.zeros((1, 8, 2), np.float32), np.zeros(1, np.int32))
        for start, keys in zip(range(0, 120, 12), jax.random.split(key, (10, 1)), strict=True):
            memory = episodic.remembered(memory, latents[start : start + 13], never, keys)
        return episodic.earlier(memory, latents[np.array([-1, 0])], never[:2]).visits(0.01)

    counts = jax.jit(jax.vmap(count_of_the_first_place))(
        jax.random.split(jax.random.PRNGKey(0), 2000)
    )
    assert abs(counts.mean() - 30) < 1.5


def test_controllable_damping_measures_distance_after_the_projection(monkeypatch):
    monkeypatch.setattr(controllable, "trust", lambda regression: jax.numpy.float32(0.25))
    settings = {"method": "rnd", "episodic_features": "controllable", "episodic_power": 0.5}
    config = tiny(**settings, episodic_memory=16, episodic_bandwidth=0.5, episodic_exponent=3)
    learner, state = learner_and_state(config)
    undamped = learner_and_state(tiny(method="rnd"))[0]
    fixed, batches = state.explorer.method, [random_batch(config, x, ends=()) for x in (0, 1)]
    memory = None
    for batch in batches:
        result = alone(learner.curiosity, state.params, state, batch, memory)[1]
        state, memory = state.replace(explorer=result.state), result.memory

    weights, variance = controllable.projection(state.explorer.regression)
    frames = np.r_[batches[0].steps.observation[:-1], batch.steps.observation]
    points = np.array([[literal.unit(literal.encode(fixed, o)) for o in row] for row in frames])
    points = points @ np.asarray(weights)
    n = [
        np.exp(-np.square(points[:t] - points[t]).sum(-1) / float(variance)).sum(0)
        for t in range(config.sequence_length + 1, len(points))
    ]
    raw = alone(undamped.curiosity, state.params, state.replace(explorer=fixed), batch)[1]
    assert_close(result.reward, np.sqrt(raw.reward) / (1 + 0.25 * np.array(n)) ** 3, 1e-4)


@pytest.mark.parametrize("settings", [{"episodic_memory": 16}, {"method": "blade_plus"}])
def test_a_trajectory_scores_the_same_in_any_company(settings):
    config = tiny(**settings)
    learner, state = learner_and_state(config)
    run = TrainedRun(learner, updated(learner, state, [random_batch(config)], 1)[0])
    batch = random_batch(config, seed=1)
    together = run.score(batch.steps.observation, batch.action)
    assert_close(run.score(batch.steps.observation[:, :1], batch.action[:, :1]), together[:, :1])
