"""Centred Atari pixels, on the real emulator."""

import dataclasses
import json

import jax
import numpy as np
import pytest

import blade_tpu
from blade_tpu.config import Config
from blade_tpu.envs import background, catalog
from blade_tpu.errors import InputError
from blade_tpu.networks.torsos import Encoder
from tests.support import TINY_ATARI, assert_close, saved_state, tiny

GAME = TINY_ATARI | {"episode_steps": 1000}


def measured(**settings):
    config = tiny(**GAME | settings)
    return background.measure(config, catalog.spec(config))


def train(workdir, updates, **settings):
    frames = updates * tiny(**GAME).frames_per_update
    return blade_tpu.train(tiny(**GAME, **settings, frames=frames), workdir)


def test_the_background_is_all_of_the_picture_but_what_moves():
    frame = catalog.host_envs(tiny(**GAME), [5]).reset().observation[0]
    still = measured()
    assert np.mean(frame > 0) > 0.25
    assert 0 < np.mean(np.abs(frame - still.mean) > 20) < 0.03
    assert_close(measured(seed=3), still, 0)  # Or hosts and seeds would start apart.


def test_the_deviation_grows_with_the_noise():
    assert measured(noise="pixel").deviation > 2 * measured().deviation


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_encoder_sees_only_the_difference_from_the_background(precision):
    config, still = tiny(**GAME, precision=precision), measured()
    plain = catalog.spec(config)
    centring = Encoder(config, dataclasses.replace(plain, background=still), "cpu")
    params = centring.init(jax.random.PRNGKey(0))
    frames = np.stack([still.mean, np.roll(still.mean, 3, 1)])
    without = {name: params[name] for name in ("torso", "projection")}
    by_hand = Encoder(config, plain, "cpu").apply(without, (frames - still.mean) / still.deviation)
    assert np.abs(by_hand[0] - by_hand[1]).max() > 0.1
    assert_close(centring.apply(params, frames.astype(np.uint8)), by_hand, 0.02)


def test_a_run_keeps_its_own_background_untrained(tmp_path, monkeypatch):
    train(tmp_path, 2, method="blade_plus")
    still = measured()
    # Another release of the emulator might draw other frames.
    monkeypatch.setattr(background, "measure", lambda *_: jax.tree.map(lambda x: x + 9, still))
    train(tmp_path, 5, method="blade_plus")
    means = [x for name, x in saved_state(tmp_path).items() if name.endswith("background.mean")]
    trained, acting, averaged, *moments = sorted(means, key=lambda x: -x.max())
    assert_close([trained, acting, averaged], [still.mean] * 3)
    assert not np.any(moments)


def test_only_blade_plus_on_atari_centres_by_default():
    assert Config(method="blade_plus", env="Pong").atari_pixels == "centred"
    assert Config(method="blade", env="Pong").atari_pixels == "scaled"
    assert Config(method="blade_plus").atari_pixels == "scaled"


def test_an_atari_run_from_before_centring_resumes_with_the_changelogs_flags(tmp_path):
    old = {
        "method": "blade_plus",
        "episodic_exponent": 2,
        "world_model_weight": 5,
        "atari_pixels": "scaled",
        "episodic_bandwidth": 0.1,
        "episodic_power": 0.5,
    }
    train(tmp_path, 1, **old)
    stored = json.loads((tmp_path / "config.json").read_text())
    del stored["atari_pixels"], stored["episodic_exponent"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert blade_tpu.load(tmp_path).step == 1
    with pytest.raises(InputError, match="--atari_pixels=scaled, not"):
        train(tmp_path, 2, method="blade_plus")
    train(tmp_path, 2, **old)
    assert blade_tpu.load(tmp_path).step == 2
