"""The episodic bonuses against loops over whole episodes, across two sequences."""

import types

import jax
import numpy as np

from blade_tpu.explorers import etd
from tests import literal
from tests.support import alone, assert_close, learner_and_state, random_batch, tiny


def played(method, **settings):
    """Scores two sequences that follow on. All arrays are joined in time: 13 observations."""
    config = tiny(method=method, **settings)
    learner, state = learner_and_state(config)
    batches = [random_batch(config), random_batch(config, 1, ends=[(3, 2, True)])]
    steps = batches[1].steps
    steps.observation[0], steps.first[0] = (
        batches[0].steps.observation[-1],
        batches[0].steps.first[-1],
    )
    if method == "noveld":  # Returns within a sequence, across two, and to an earlier episode.
        steps.observation[4, 3] = steps.observation[2, 3]
        steps.observation[1, 3] = batches[0].steps.observation[1, 3]
        steps.observation[1, 0] = batches[0].steps.observation[1, 0]
    results, memory = [], None
    for batch in batches:
        results.append(alone(learner.curiosity, state.params, state, batch, memory)[1])
        memory = results[-1].memory
    first = np.r_[batches[0].steps.first[:-1], steps.first]
    return types.SimpleNamespace(
        params=state.params.explorer,
        state=state,
        batch=batches[0],
        actions=np.concatenate([batch.action for batch in batches]),
        losses=results[0].losses,
        frames=np.r_[batches[0].steps.observation[:-1], steps.observation],
        reward=np.concatenate([result.reward for result in results]),
        # For each valid step: where it arrives, and its episode's earlier observations.
        steps=[
            ((t, j), (slice(max([0, *np.flatnonzero(first[:t, j])]), t), j))
            for t, j in np.argwhere(~first)
            if t
        ],
        first=first,
    )


def encoded(params, frames):
    return np.array([[literal.encode(params, frame) for frame in row] for row in frames])


def assert_rewards(play, formula, tolerance=1e-4):
    expected = np.zeros(play.frames.shape[:2])
    for now, earlier in play.steps:
        expected[now] = formula(now, earlier)
    assert expected.std() > 10 * tolerance
    assert_close(play.reward, expected[1:], tolerance)


def test_e3b():
    play = played("e3b")
    phi = encoded(play.params["encoder"], play.frames)

    def bonus(now, earlier):
        return phi[now] @ np.linalg.solve(0.1 * np.eye(8) + phi[earlier].T @ phi[earlier], phi[now])

    assert_rewards(play, bonus, 1e-3)


def test_noveld():
    play = played("noveld")
    error = encoded(play.params, play.frames) - encoded(play.state.explorer, play.frames)
    novelty = np.linalg.norm(error, axis=-1)

    def bonus(now, earlier):
        is_new = not any((frame == play.frames[now]).all() for frame in play.frames[earlier])
        return max(novelty[now] - novelty[earlier][-1] / 2, 0) * is_new

    assert_rewards(play, bonus)
    assert play.reward[9, 3] == play.reward[6, 3] == 0 < play.reward[6, 0]


def test_ngu():
    play = played("ngu")
    phi = encoded(play.params["encoder"], play.frames)
    fixed = encoded(play.state.explorer["fixed"], play.frames)
    error = np.square(encoded(play.params["rnd"], play.frames) - fixed).sum(-1)
    nearest = {now: np.sort(np.square(phi[s] - phi[now]).sum(-1))[:10] for now, s in play.steps}

    def bonus(now, _):
        # Each sequence is scored by the statistics of its own batch, from the same first state.
        batch = [other for other in nearest if (other[0] > 6) == (now[0] > 6)]
        mean = np.concatenate([nearest[other] for other in batch]).mean()
        kernels = 1e-4 / (np.maximum(nearest[now] / mean - 0.008, 0) + 1e-4)
        errors = np.array([error[other] for other in batch])
        factor = np.clip(1 + (error[now] - errors.mean()) / errors.std(), 1, 5)
        return factor / (np.sqrt(kernels.sum()) + 1e-3)

    assert_rewards(play, bonus, 1e-3)


def test_deir():
    play = played("deir")
    p, latent = (
        literal.flat(play.params["discriminator"]),
        encoded(play.params["encoder"], play.frames),
    )
    latent = literal.relu(np.apply_along_axis(literal.layer_norm, -1, latent))
    before = np.zeros((*play.first.shape, 7))
    for (t, j), _ in play.steps:
        before[t, j] = literal.gru(p, before[t - 1, j], latent[t - 1, j])

    def bonus(now, earlier):
        apart = np.linalg.norm(before[earlier] - before[now], axis=-1)
        return np.min(np.square(latent[earlier] - latent[now]).sum(-1) / (apart + 1e-3))

    assert_rewards(play, bonus, 1e-3)


def test_etd():
    play = played("etd")
    p = literal.flat(play.params["heads"])

    def head(name):
        hidden = literal.layer(p, f"{name}_hidden", encoded(play.params["encoder"], play.frames))
        hidden = literal.relu(np.apply_along_axis(literal.layer_norm, -1, hidden))
        return literal.layer(p, name, hidden)

    def distance(x, y):
        return max(0, *(x - y)[:32]) + np.linalg.norm((x - y)[32:])

    points, potential = head("point"), head("potential")[..., 0]
    assert_rewards(play, lambda now, s: min(distance(x, points[now]) for x in points[s]), 1e-3)

    key, losses = jax.random.fold_in(play.state.key, play.state.step), []
    later = [etd.futures(jax.random.fold_in(key, j), play.first[:7, j], 0.99) for j in range(4)]
    for start in range(3):  # Two times of all four sequences are told apart.
        pairs = [((t, j), (int(later[j][t]), j)) for t in (start, start + 3) for j in range(4)]
        logits = np.array(
            [[potential[y] - distance(points[x], points[y]) for _, y in pairs] for x, _ in pairs]
        )
        for i, (x, _) in enumerate(pairs):
            both = literal.log_softmax(logits[i])[i] + literal.log_softmax(logits[:, i])[i]
            losses.append(-both / 2 * play.batch.valid[x])
    assert_close(play.losses["contrastive_loss"], np.mean(losses), 1e-3)


def test_etd_pairs_a_step_with_a_geometric_future_in_its_own_episode():
    first, keys = np.arange(7) == 4, jax.random.split(jax.random.PRNGKey(0), 4000)
    later = np.asarray(jax.vmap(lambda key: etd.futures(key, first, 0.5))(keys))
    assert_close(np.bincount(later[:, 0]) / 4000, np.array([0, 4, 2, 1]) / 7, 0.03)
    assert [set(column) for column in later.T[2:]] == [{3}, {3}, {5, 6}, {6}]


def test_blade_plus():
    play = played("blade_plus", place_size=0.3, noise_margin=2, pull_weight=0.5)
    p, z = literal.flat(play.params), encoded(play.state.params.agent["encoder"], play.frames)

    def forwards(start, end, action):
        hidden = literal.relu(
            literal.layer(p, "middle", start + end) + (end - start) @ p["change_w"]
        )
        return hidden @ p["odds_w"][:, action]

    inverses = []
    for half in 1, 0:  # Each sequence is scored by its own batch, from the same first state.
        steps, chances = [], []
        for (t, j), _ in play.steps:
            if (t > 6) == half:
                a, b, action = z[t - 1, j], z[t, j], play.actions[t - 1, j]
                steps.append(b - a)
                chances.append(1 / (1 + np.exp(forwards(b, a, action) - forwards(a, b, action))))
        chances, lengths = np.array(chances), np.linalg.norm(steps, axis=-1)
        w = (4 * chances * (1 - chances)) ** 4
        shapes = [np.outer(d, d) / np.linalg.norm(d) for d in steps]
        noise = np.average(shapes, 0, w) * np.average(lengths, weights=w)
        pool = z[6 * half : 6 * half + 7].reshape(-1, 8)
        bandwidth = 0.3 * np.mean([np.sum((a - b) ** 2) for a in pool for b in pool])
        inverses.insert(0, np.linalg.inv(bandwidth * np.eye(8) + 2 * noise))
    losses = {
        "arrow_loss": -2 * np.log(chances).sum(),
        "pull_loss": w @ lengths / lengths.mean() / 2,
    }
    assert_close(play.losses, {name: total / 24 for name, total in losses.items()}, 1e-4)

    def bonus(now, earlier):
        inverse = inverses[int(now[0] > 6)]
        return 1 / (1 + sum(np.exp(-d @ inverse @ d) for d in z[earlier] - z[now])) ** 3

    assert_rewards(play, bonus, 1e-3)


def test_blade_plus_stops_paying_for_noise_that_is_all_it_sees():
    config = tiny(method="blade_plus", noise_margin=0)
    learner, state = learner_and_state(config)
    spreads = []
    for seed in range(40):  # Action 0 redraws the whole observation, and the others do nothing.
        batch = random_batch(config, seed, ends=())
        for t, j in np.argwhere(batch.action):
            batch.steps.observation[t + 1, j] = batch.steps.observation[t, j]
        result = alone(learner.curiosity, state.params, state, batch)[1]
        state = state.replace(explorer=result.state)
        spreads.append(np.ptp(result.reward))
    assert spreads[0] > 0.9
    assert spreads[-1] == 0
