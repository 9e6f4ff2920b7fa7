"""Centred Atari pixels, on the real emulator."""

import jax
import numpy as np
import pytest

from blade_tpu.envs import background, catalog
from blade_tpu.envs.atari import Atari
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.encoder import Encoder
from tests.support import TINY_ATARI, assert_close, saved_state, tiny, train

GAME = TINY_ATARI | {"episode_steps": 1000}


def measured(**settings):
    return background.measure(tiny(**GAME | settings))


def test_the_background_is_all_of_the_picture_but_what_moves():
    frame = Atari(tiny(**GAME), [5]).reset().observation[0]
    still = measured()
    assert np.mean(frame > 0) > 0.25
    assert 0 < np.mean(np.abs(frame - still.mean) > 20) < 0.03
    assert_close(measured(seed=3), still, 0)  # Or hosts and seeds would start apart.


def test_the_deviation_grows_with_the_noise():
    assert measured(noise="pixel").deviation > 2 * measured().deviation


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_encoder_sees_only_the_difference_from_the_background(precision):
    config, still = tiny(**GAME, precision=precision), measured()
    plain = Encoder(config, catalog.spec(config), Backend.of(config, "cpu"))
    centring = plain.seeing(still)
    params = centring.init(jax.random.PRNGKey(0))
    frames = np.stack([still.mean, np.roll(still.mean, 3, 1)])
    by_hand = plain.apply(params, (frames - still.mean) / still.deviation)
    assert np.abs(by_hand[0] - by_hand[1]).max() > 0.1
    assert_close(centring.apply(params, frames.astype(np.uint8)), by_hand, 0.02)


def test_a_run_keeps_its_own_background_untrained(tmp_path, monkeypatch):
    train(tmp_path, 2, **GAME, atari_pixels="centred")
    still = measured()
    # Another release of the emulator might draw other frames.
    monkeypatch.setattr(background, "measure", lambda *_: jax.tree.map(lambda x: x + 9, still))
    train(tmp_path, 5, **GAME, atari_pixels="centred")
    means = {name: x for name, x in saved_state(tmp_path).items() if x.shape == still.mean.shape}
    assert means.keys() == {"learner.statistics.mean", "learner.target_params.statistics.mean"}
    assert_close(list(means.values()), [still.mean] * 2, 0)
