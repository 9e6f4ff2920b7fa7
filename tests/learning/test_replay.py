import jax
import numpy as np

from blade_tpu.learning import replay
from tests.support import SPEC, assert_close, learner_and_state, random_batch, tiny, updated


def test_each_environment_replays_its_own_last_sequences_whole_and_evenly():
    config = tiny(passes=2, replay_sequences=3)
    store, batches = replay.empty(config, SPEC, 4), [random_batch(config, x) for x in range(5)]
    keys = jax.random.split(jax.random.PRNGKey(0), (600, 4))
    for count, batch in enumerate(batches, 1):
        store = replay.added(store, batch, np.full((6, 4), count - 1.0))
        drawn, reward = jax.vmap(replay.sample, (None, 0))(store, keys)
        origin, kept = np.int32(reward[:, 0]), np.arange(max(count - 3, 0), count)
        assert set(origin.ravel()) == set(kept)
        assert_close([np.mean(origin == x) for x in kept], [1 / len(kept)] * len(kept), 0.04)
    for j, number in enumerate(origin[0]):
        source = batches[number]
        assert_close(drawn.steps.observation[0, :, j], source.steps.observation[:, j], 0)
        assert_close(drawn.logits[0, :, j], source.logits[:, j], 0)
        assert_close(drawn.history[0, j], source.history[j], 0)


def test_further_passes_train_weights_but_count_no_step_twice():
    def after(passes):
        config = tiny(method="blade_plus", passes=passes, inputs="standardised")
        return updated(*learner_and_state(config), [random_batch(config)], 1)

    (once, first_report), (thrice, report) = after(1), after(3)
    assert (thrice.step, thrice.optimiser[0].count) == (1, 3)
    assert_close(report, first_report)
    for name in "reward_moments", "statistics", "explorer":
        assert_close(getattr(thrice, name), getattr(once, name))
    for new, old in zip(*(jax.tree.leaves(x.params.explorer) for x in (thrice, once)), strict=True):
        assert not np.allclose(new, old)
