"""Runs that start from another run's weights."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

import blade_tpu
from blade_tpu.cli import main
from blade_tpu.storage import checkpoints, files
from tests.fake_bucket import bucket  # noqa: F401
from tests.support import ROOT, TINY, as_flags, assert_close, rows, saved_state, train

UPDATE = 24  # Frames.
PACE = {"batch_size": 4, "sequence_length": 6, "episode_steps": 10, "learner_devices": 1}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("source")
    for updates in (1, 3):
        train(workdir, updates, inputs="standardised")
    return workdir


def fine_tune(workdir, source, updates=1, **settings):
    """No network size is given."""
    config = blade_tpu.Config(**PACE | settings, init_from=source, frames=updates * UPDATE)
    return blade_tpu.train(config, workdir)


def branch(workdir, step, name):
    arrays, prefix = checkpoints.read(files.folder_path(workdir), step), f"learner.{name}"
    found = {key.removeprefix(prefix): x for key, x in arrays.items() if key.startswith(prefix)}
    assert found
    return found


def is_same(first, second):
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def stored(workdir):
    return json.loads((workdir / "config.json").read_text())


def test_the_weights_carry_over_and_all_that_counts_starts_afresh(source, tmp_path):
    fine_tune(tmp_path, source, regime="mixed", noise="sticky")
    for name in ("encoder", "core", "policy"):
        weights = branch(source, 3, f"params.agent.{name}")
        assert is_same(branch(tmp_path, 0, f"params.agent.{name}"), weights)
        assert is_same(branch(tmp_path, 0, f"target_params.{name}"), weights)
    for name in ("params.explorer", "explorer", "statistics"):
        assert is_same(branch(tmp_path, 0, name), branch(source, 3, name))
    assert is_same(branch(tmp_path, 0, "target_params.statistics"), branch(source, 3, "statistics"))
    for name in (
        "optimiser",
        "params.value_layer",
        "popart.shift",
        "reward_moments.intrinsic.mean",
    ):
        assert any(x.any() for x in branch(source, 3, name).values())
        assert not any(x.any() for x in branch(tmp_path, 0, name).values())
    assert [row["frames"] for row in rows(tmp_path)] == [UPDATE]
    assert stored(tmp_path)["init_checkpoint"] == f"{source}/checkpoints/3"
    assert stored(tmp_path)["latent_size"] == TINY["latent_size"]


def test_another_method_starts_its_target_from_the_encoder_that_was_taken(source, tmp_path):
    fine_tune(tmp_path, source / "checkpoints/1", method="byol_explore")
    encoder = branch(source, 1, "params.agent.encoder")
    assert is_same(branch(tmp_path, 0, "explorer.encoder"), encoder)
    assert stored(tmp_path)["init_parts"] == ["encoder", "core", "policy"]


def test_the_value_head_comes_with_its_units_and_the_rest_is_left(source, tmp_path):
    for updates in (1, 2):
        fine_tune(tmp_path, source, updates, init_parts=("value", "core", "encoder"))
    for name in ("params.agent.value_hidden", "params.value_layer", "popart"):
        assert is_same(branch(tmp_path, 0, name), branch(source, 3, name))
    for name in ("params.agent.policy", "params.explorer"):
        assert not is_same(branch(tmp_path, 0, name), branch(source, 3, name))


def test_a_resume_needs_no_source_even_after_an_early_crash(source, tmp_path, monkeypatch):
    copy = shutil.copytree(source, tmp_path / "copy")
    fine_tune(tmp_path / "straight", copy, 2)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("blade_tpu.training.trainer.Trainer.advance", lambda *_: 1 / 0)
        fine_tune(tmp_path / "broken", copy, 2)
    shutil.rmtree(copy)
    assert fine_tune(tmp_path / "broken", copy, 2).finished
    assert_close(saved_state(tmp_path / "broken"), saved_state(tmp_path / "straight"), 0)
    assert stored(tmp_path / "broken")["init_checkpoint"] == f"{copy}/checkpoints/3"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--latent_size=16", "encoder has --latent_size=8, not 16"),
        ("--gru_norm=none", "core has --gru_norm=layer, not none"),
        ("--noise=pixel", "inputs, from a 5x5x6 image of uint8 to a 5x5x7"),
        ("--noise=tv", "actions, from 5 discrete to 6 discrete. Use --init_parts=encoder"),
        ("--env=gym:CartPole-v1", "to a vector of 4"),
        ("--predictor_size=3", "leave explorer out"),
        ("--method=rnd --init_parts=encoder,explorer", "explorer is blade, not rnd"),
        ("--init_parts=policy", "policy builds on core"),
        ("--init_parts=encodr", "Did you mean encoder?"),
        ("--init_parts=", "takes some of"),
        ("--init_from=SOURCE/checkpoints/2", "no checkpoint '2'. Use best, latest or one of 1, 3"),
        ("--init_from=SOURCE/checkpoints/best", "none was evaluated"),
        ("--init_from=SOURCE/nothing", "--init_from: SOURCE/nothing is not a run"),
    ],
)
def test_a_mismatch_gets_one_line_before_anything_is_written(
    source, tmp_path, capsys, arguments, message
):
    given = [f"--init_from={source}", *arguments.replace("SOURCE", str(source)).split()]
    assert main.run(["train", f"--workdir={tmp_path / 'run'}", *as_flags(PACE), *given]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message.replace("SOURCE", str(source)) in line
    assert not (tmp_path / "run").exists()


def test_an_encoder_alone_suits_other_actions(source, tmp_path):
    fine_tune(tmp_path, source, noise="tv", init_parts=["encoder"])
    name = "params.agent.encoder"
    assert is_same(branch(tmp_path, 0, name), branch(source, 3, name))


@pytest.mark.parametrize(
    "name", ["format1_controllable", "format2_atari_centred", "format2_icm_gym"]
)
def test_a_run_in_an_old_format_is_a_source(name, tmp_path):
    old = ROOT / "tests/stored_runs" / name
    config = blade_tpu.load(old).config
    fine_tune(
        tmp_path,
        old,
        **{key: getattr(config, key) for key in ("env", "method", "noise")},
        sequence_length=8,
    )
    for part in ("params.agent.core", "params.explorer"):
        assert is_same(branch(tmp_path, 0, part), branch(old, 2, part))


def test_a_source_may_be_in_a_bucket(source, tmp_path, request):
    remote = files.folder_path(request.getfixturevalue("bucket").url) / "source"
    for name in files.names_below(source):
        (remote / name).write_bytes((source / name).read_bytes())
    fine_tune(tmp_path, f"{remote}/checkpoints/1/")
    name = "params.agent.policy"
    assert is_same(branch(tmp_path, 0, name), branch(source, 1, name))


def test_a_sweep_pairs_seeds_checks_first_and_outlives_its_source(source, tmp_path, capsys):
    copy = shutil.copytree(source, tmp_path / ("long" * 60) / "seed7")
    command = ["sweep", f"--workdir={tmp_path / 'sweep'}", *as_flags(PACE), "--frames=24"]
    command += ["--seeds=7", f"--init_from=;{copy.parent}/seed{{seed}}"]
    assert main.run([*command, "--noises=none,tv"]) == 2
    assert not (tmp_path / "sweep").exists()

    script = (
        "import sys, jax._src.xla_bridge as bridge, blade_tpu.cli.main as main;"
        "sys.exit(main.run(sys.argv[1:]) or bridge.backends_are_initialized())"
    )
    subprocess.run([sys.executable, "-c", script, *command], cwd=ROOT, check=True)
    origins = {stored(run).get("init_checkpoint") for run in (tmp_path / "sweep").iterdir()}
    assert origins == {None, f"{copy}/checkpoints/3"}
    shutil.rmtree(copy)
    capsys.readouterr()
    assert main.run([*command, "--dry_run"]) == 0
    assert capsys.readouterr().out.count("finished") == 2
