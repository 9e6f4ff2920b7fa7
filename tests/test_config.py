"""How settings merge, and what a resume takes from the stored run."""

import dataclasses
import json
import pickle

import pytest

from blade_tpu import Config, InputError
from blade_tpu.cli import main
from blade_tpu.envs.maze.doors import Maze
from tests.support import TINY, as_flags, assert_close, rows, saved_state, train, train_arguments


@pytest.mark.parametrize("change", [{"env": "Pong"}, {"torso": "cells"}])
def test_replacing_a_setting_merges_the_defaults_again(change):
    replaced = dataclasses.replace(Config(kappa=3), **change)
    assert replaced == Config(kappa=3, **change) == pickle.loads(pickle.dumps(replaced))
    assert (replaced.horizon, replaced.passes) in {(8, 1), (4, 6)}


def test_a_fallback_beats_the_core_and_yields_to_a_preset():
    cases = {}, {"torso": "cells"}, {"intrinsic_weight": 2}, {"method": "rnd"}
    weights = [Config(**{"method": "blade_plus"} | case).intrinsic_weight for case in cases]
    assert weights == [1, 0.3, 2, 0.1]


def test_only_settings_with_an_effect_are_part_of_the_experiment():
    config = Config(method="rnd", kappa=3, sticky_probability=0.5, episodic_exponent=1)
    assert config == Config(method="rnd")
    assert config.unused.keys() == {"kappa", "sticky_probability", "episodic_exponent"}
    with pytest.raises(InputError, match="Did you mean kappa"):
        Config(kapa=3)


def test_defaults_neither_saturate_nor_damp_on_noise():
    assert Config(env="Pong").gru_norm == "layer"
    assert Config(method="rnd", episodic_memory=8).episodic_features == "controllable"


def test_a_lone_run_names_a_typed_setting_without_effect(tmp_path, messages):
    train(tmp_path, 1, method="rnd", kappa=3)
    assert "--kappa=3" in next(x for x in messages.messages if x.startswith("No effect"))
    assert "kappa" not in json.loads((tmp_path / "config.json").read_text())


def test_the_folder_alone_resumes_a_run_whose_defaults_have_changed(
    tmp_path, monkeypatch, messages, capsys
):
    settings = {"noise_levels": 200, "kappa": 150}
    run = tmp_path / "sweep/blade-none-intrinsic-seed0"
    train(tmp_path / "straight", 4, **settings)
    train(run, 2, **settings)
    monkeypatch.setitem(Maze.preset, "world_model_weight", 7)
    assert main.run(["train", f"--workdir={run}", "--frames=96", "--kappa=150"]) == 0
    assert_close(saved_state(run), saved_state(tmp_path / "straight"), 0)
    assert "--world_model_weight=5.0" in messages.text
    assert main.run(["train", f"--workdir={run}"]) == 0
    assert "already finished" in messages.text
    grid = [f"--workdir={run.parent}", "--dry_run", *as_flags(TINY | settings)]
    assert main.run(["sweep", *grid]) == 0
    assert capsys.readouterr().out == f"{run.name}  finished\n"


def test_after_a_divergence_the_advice_works(tmp_path, capsys):
    assert main.run(train_arguments(tmp_path, learning_rate=1e30, frames=240)) == 1
    assert "lower --learning_rate" in capsys.readouterr().err
    assert main.run(["train", f"--workdir={tmp_path}", "--learning_rate=1e-3"]) == 0
    assert rows(tmp_path)[-1]["frames"] == 240


@pytest.mark.parametrize(
    "damage", [{"random_doors": 1}, {"kappa": "ten"}, {"seed": [1]}, {"format_version": 99}]
)
def test_a_config_that_was_edited_wrongly_gets_one_line(tmp_path, capsys, damage):
    stored = Config().settings | {"format_version": 3, "library_versions": {}}
    (tmp_path / "config.json").write_text(json.dumps(stored | damage))
    for command in "train", "evaluate":
        assert main.run([command, f"--workdir={tmp_path}"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "config.json" in line
