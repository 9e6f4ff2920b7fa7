import json
import math

import numpy as np
import pytest

from blade_tpu.acting.seeds import Purpose
from blade_tpu.cli import main
from blade_tpu.tools import trap
from blade_tpu.training import assembly
from tests.support import TINY, TINY_ATARI, as_flags, tiny

# The right verdicts are known: one pays for pixels that change, and one 7 to 1 for a new picture.
PLUGIN = """
import blade_tpu
from blade_tpu.explorers.none import NoCuriosity

class Flicker(NoCuriosity):
    def loss_and_reward(self, params, state, keys, batch, features):
        frames = batch.steps.observation
        return blade_tpu.Curiosity((frames[1:] != frames[:-1]).mean((2, 3, 4)), {}, state)

class Rooms(NoCuriosity):
    def loss_and_reward(self, params, state, keys, batch, features):
        frames = batch.steps.observation
        elsewhere = (frames[1:] != frames[0]).mean((2, 3, 4)) > 0.15
        return blade_tpu.Curiosity(1.0 + 6 * elsewhere, {}, state)

blade_tpu.register("flicker", Flicker)
blade_tpu.register("rooms", Rooms)
"""


def test_a_ratio_has_the_jackknifes_error_and_none_for_a_negative_reward():
    reward = np.array([[2.0, 4, 6], [1, 1, 1]])
    top = np.array([[True] * 3, [False] * 3])
    assert trap.ratio(reward, top, ~top) == pytest.approx((4, 2 / 3**0.5))
    assert math.isnan(trap.ratio(-reward, top, ~top).value)


def scripted(noise, route=(), **settings):
    config = tiny(**TINY_ATARI, noise=noise, max_noops=1, episode_steps=1000, **settings)
    return trap.scripted(assembly.build_learner(config, "cpu").agent, 2, Purpose.TRAINING, route)


def test_scripted_sequences_join_up_and_noise_changes_only_the_pixels():
    clean, actor = scripted("none").unroll(None, 40), scripted("actionable")
    first, second = actor.unroll(None, 20), actor.unroll(None, 20)
    np.testing.assert_array_equal(first.steps.observation[-1], second.steps.observation[0])
    np.testing.assert_array_equal(np.r_[first.action, second.action], clean.action)
    noise = np.r_[first.steps.observation, second.steps.observation[1:]] - clean.steps.observation
    redrawn = (noise[1:] != noise[:-1]).any((2, 3, 4))
    assert redrawn.any()
    np.testing.assert_array_equal(redrawn, clean.action == 0)


def test_a_route_is_executed_even_when_every_other_action_sticks():
    route = [3] * 4 + [4] * 4
    sticky = scripted("sticky", route, sticky_probability=1).unroll(None, 12)
    held = scripted("none", route + [4] * 4).unroll(None, 12)
    assert (sticky.action != held.action).any()
    np.testing.assert_array_equal(sticky.steps.observation, held.steps.observation)


def test_the_command_catches_a_reward_that_favours_noise(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(trap, "RANDOM_PROBES", 3)
    monkeypatch.setattr(trap, "ROUTE_PROBES", 2)
    (tmp_path / "flicker.py").write_text(PLUGIN)
    settings = TINY | TINY_ATARI | {"episode_steps": 500, "frames": 96, "learner_devices": 2}
    settings |= {"plugin": tmp_path / "flicker.py", "out": tmp_path / "trap.json"}
    grid = ["--methods=flicker,rooms,blade,blade_plus", "--noises=none,actionable"]
    assert main.run(["trap", *as_flags(settings), *grid]) == 0
    rows = {(x["method"], x["noise"]): x for x in json.loads(settings["out"].read_text())}
    assert rows["flicker", "none"]["noop"] < 2
    assert rows["flicker", "actionable"]["noop"] > 20
    assert rows["rooms", "none"]["unseen_room"] == pytest.approx(7, 0.02)
    assert rows["rooms", "none"]["noop"] == pytest.approx(1, 0.02)
    assert rows["blade", "none"]["unseen_room_error"] > 0
    assert rows["blade_plus", "none"]["unseen_room"] > 0
    assert len(capsys.readouterr().out.splitlines()) == 1 + len(rows) == 9


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env=Pong"], "--env must be MontezumaRevenge"),
        (["--method=none", "--regime=mixed"], "no intrinsic reward"),
        (["--kappa=10,101"], "--kappa must be from 1 to 100"),
        (["--out=nowhere/trap.json"], "--out: cannot write"),
    ],
)
def test_bad_input_is_refused_before_any_training(flags, message, capsys):
    assert main.run(["trap", *flags]) == 2
    assert message in capsys.readouterr().err
