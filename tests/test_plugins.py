"""Each kind of component as a plugin, by the files in examples/."""

import dataclasses
import json
import re
import shlex

import jax
import numpy as np
import pytest

import blade_tpu
from blade_tpu.cli import main
from blade_tpu.training import assembly, trainer
from tests import literal
from tests.support import (
    ROOT,
    TINY,
    alone,
    as_flags,
    assert_close,
    devices,
    finish,
    learner_and_state,
    random_batch,
    rows,
    start_blade,
    tiny,
    train,
)

EXAMPLES = ROOT / "examples"
ELLIPTICAL = {"method": "elliptical", "plugin": str(EXAMPLES / "elliptical.py")}


@pytest.mark.parametrize(
    ("example", "name", "value", "other"),
    [
        ("corridor", "length", 20, "9"),
        ("bandits", "arms", 5, "9"),
        ("blackouts", "darkness", 0.3, "0.9"),
        ("deep_mlp", "layers", [64, 64, 64], "9,9"),
    ],
)
def test_an_examples_setting_is_stored_kept_and_compared(
    tmp_path, capsys, monkeypatch, example, name, value, other
):
    monkeypatch.chdir(ROOT)
    shown = re.search(r"^blade (.*)", (EXAMPLES / f"{example}.py").read_text(), re.M)[1]
    small = as_flags(TINY | {"learner_devices": 1, "frames": 24, "workdir": tmp_path})
    assert main.run([*shlex.split(shown), *small]) == 0
    assert json.loads((tmp_path / "config.json").read_text())[name] == value
    again = [f"--workdir={tmp_path}", f"--plugin=examples/{example}.py"]
    assert main.run(["train", *again, "--frames=48"]) == 0
    assert rows(tmp_path)[-1]["frames"] == 48
    assert main.run(["train", *again, f"--{name}={other}"]) == 2
    assert f"not --{name}={other}" in capsys.readouterr().err
    assert main.run(["evaluate", *again, "--episodes=2"]) == 0


def test_a_plugins_setting_is_swept_and_plotted_without_the_plugin(tmp_path):
    grid = as_flags(TINY | ELLIPTICAL | {"ridge": "0.1,1", "frames": 48, "workdir": tmp_path})
    assert main.run(["sweep", *grid]) == 0
    first = [rows(run)[0]["intrinsic_reward_raw"] for run in sorted(tmp_path.iterdir())]
    assert first[0] > first[1]
    assert finish(start_blade(["plot", f"--workdir={tmp_path}"]))[0] == 0
    assert "elliptical ridge=0.1" in (tmp_path / "plots/final.csv").read_text()


def test_the_elliptical_bonus_matches_its_formula_across_sequences_and_episodes():
    config = tiny(**ELLIPTICAL, ridge=0.5)
    (learner, state), memories = learner_and_state(config), None
    batches = [random_batch(config, seed, ends=[(2 + 3 * seed, 0, True)]) for seed in range(2)]
    batches[1].steps.observation[0] = batches[0].steps.observation[-1]
    seen = [[] for _ in range(config.batch_size)]
    for batch in batches:
        result = alone(learner.curiosity, state.params, state, batch, memories)[1]
        expected, memories = np.zeros(batch.valid.shape), result.memory
        for j, t in np.ndindex(expected.T.shape):
            now, then = (
                literal.encode(state.params.explorer["encoder"], x)
                for x in batch.steps.observation[t : t + 2, j]
            )
            seen[j] = [*([] if batch.steps.first[t, j] else seen[j]), now]
            covariance = 0.5 * np.eye(len(now)) + sum(np.outer(z, z) for z in seen[j])
            expected[t, j] = then @ np.linalg.solve(covariance, then) * batch.valid[t, j]
        assert_close(result.reward, expected, 1e-4)


def test_each_device_holds_only_the_memories_of_its_own_environments():
    learner = assembly.build_learner(tiny(**ELLIPTICAL, num_envs=8), "cpu")
    groups = trainer.Trainer(learner, devices(4)).memories
    assert [group.rows.addressable_data(3).shape for group in groups] == [(1, 1, 8, 8)] * 2


class PerEnvironment(blade_tpu.Method):
    def init(self, key, encoder_params):
        return {}, jax.numpy.zeros(self.config.num_envs)

    def loss_and_reward(self, params, state, keys, batch, features):
        return blade_tpu.Curiosity(1.0 * batch.valid, {}, state.at[batch.env_id].add(1))


def test_shared_state_that_differs_between_devices_stops_the_first_update(tmp_path):
    blade_tpu.register("per_environment", PerEnvironment)
    with pytest.raises(blade_tpu.RunError, match=r"differs between devices.*Update 1 "):
        train(tmp_path, 3, method="per_environment", learner_devices=2)


@pytest.mark.parametrize(
    ("name", "default", "message"),
    [
        ("batch_size", 3, "already means"),
        ("kappa", "a", "already means"),
        ("x", None, "default"),
        ("seeds", 1, "already means"),
    ],
)
def test_a_setting_that_cannot_be_a_flag_is_refused(name, default, message):
    settings = dataclasses.make_dataclass("Settings", [(name, type(default), default)])
    with pytest.raises(blade_tpu.InputError, match=message):
        blade_tpu.register("clash", type("Clash", (), {"Settings": settings}))


def test_a_plugins_own_check_gets_one_line():
    with pytest.raises(blade_tpu.InputError, match="--darkness must be from 0 to 1"):
        blade_tpu.Config(plugin=EXAMPLES / "blackouts.py", noise="blackouts", darkness=2)


def test_an_agent_learns_to_cross_the_corridor(tmp_path):
    """A random policy arrives in 1 episode of 9."""
    config = blade_tpu.Config(plugin=EXAMPLES / "corridor.py", env="corridor", method="none")
    small = {name: 16 for name in TINY if name.endswith("_size")} | {"target_period": 2}
    small |= {"learner_devices": 1, "frames": 60_000, "log_frames": 4000}
    blade_tpu.train(config.replace(**small), tmp_path)
    assert rows(tmp_path)[0]["episode_return"] < 0.3
    assert rows(tmp_path)[-1]["episode_return"] > 0.9
