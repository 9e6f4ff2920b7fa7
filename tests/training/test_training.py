"""Whole runs, in this process."""

import functools
import json
import pathlib
import shutil

import jax
import pytest

import blade_tpu
from blade_tpu.config import Config
from blade_tpu.errors import InputError, RunError
from blade_tpu.training import assembly, placement, trainer
from blade_tpu.training.stopwatch import Stopwatch
from tests.support import (
    TINY_ATARI,
    assert_close,
    assert_rows_advance,
    contents,
    devices,
    rows,
    saved_state,
    saved_steps,
    tiny,
    train,
)

UPDATE = 24  # Frames.


@pytest.fixture(scope="module")
def two_checkpoints(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("run")
    for updates in (3, 6):
        train(workdir, updates)
    return workdir


@pytest.fixture
def run(two_checkpoints, tmp_path):
    return shutil.copytree(two_checkpoints, tmp_path / "my résumé")


def test_a_run_logs_what_a_researcher_debugs_with(run):
    expected = """frames agent_steps learner_steps seconds agent_steps_per_second episodes
    episode_return rooms_total rooms_per_episode all_rooms_rate policy_loss value_loss
    world_model_loss entropy kl temperature kl_multiplier popart_mean popart_scale gradient_norm
    intrinsic_reward_raw intrinsic_reward_normalised target_latent_spread policy_lag"""
    assert set(expected.split()) <= rows(run)[-1].keys()
    assert [row["frames"] for row in rows(run)] == [3 * UPDATE, 6 * UPDATE]
    # First episodes last 10, 8, 5 and 3 steps and the others 10, each with a step to reset.
    assert sum(row["episodes"] for row in rows(run)) == 3 + 3 + 3 + 4
    assert_rows_advance(run)
    stored = json.loads((run / "config.json").read_text())
    assert stored.keys() == {*tiny().settings, "format_version", "library_versions"}
    assert stored["library_versions"]["jax"] == jax.__version__


def test_a_resumed_run_is_identical_to_a_straight_one_and_evaluation_changes_nothing(
    run, tmp_path, monkeypatch
):
    monkeypatch.setattr(jax.distributed, "initialize", pytest.fail)
    train(tmp_path / "straight", 6, eval_frames=2 * UPDATE, eval_episodes=3)
    assert_close(saved_state(run), saved_state(tmp_path / "straight"), 0)
    assert [row["frames"] for row in rows(tmp_path / "straight") if "eval_score" in row] == [
        48,
        96,
        144,
    ]
    assert (
        json.loads((tmp_path / "straight/evaluations/96.json").read_text())["episode_steps"]
        == [10] * 3
    )


def test_a_run_saved_on_four_devices_goes_on_with_two(run, tmp_path):
    train(tmp_path / "moved", 3, learner_devices=4)
    train(tmp_path / "moved", 6, learner_devices=2, log_seconds=0)
    assert_close(saved_state(tmp_path / "moved"), saved_state(run), 1e-4)


def test_a_finished_run_says_so_and_a_run_ends_at_or_past_its_frames(run, messages):
    before = saved_state(run)
    assert train(run, 2).frames == 6 * UPDATE
    assert "already finished" in messages.text
    assert_close(saved_state(run), before, 0)
    assert (
        blade_tpu.train(tiny(frames=9 * UPDATE + 1, checkpoint_seconds=0), run).frames
        == 10 * UPDATE
    )
    assert saved_steps(run) == [8, 9, 10]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kappa": 3}, "--kappa=10, not --kappa=3"),
        ({"maze_file": "long"}, "another layout"),
        ({"env": "Pong"}, "--env=maze, not --env=Pong. Restore"),
    ],
)
def test_a_changed_experiment_is_refused(run, settings, message):
    before = contents(run)
    with pytest.raises(InputError, match=message):
        train(run, 9, **settings)
    assert contents(run) == before


def damage(checkpoint, how):
    largest = max(
        (path for path in checkpoint.rglob("*") if path.is_file()),
        key=lambda p: (p.parent.name == "d", p.stat().st_size),
    )
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data if how == "flip" else data[: len(data) // 2])


@pytest.mark.parametrize("how", ["flip", "truncate"])
def test_a_damaged_checkpoint_is_set_aside_and_its_rows_are_made_again(run, how, messages):
    expected = saved_state(run)
    damage(run / "checkpoints/6", how)
    with open(run / "metrics.jsonl", "a") as file:
        file.write('{"frames": 16')
    train(run, 6, log_seconds=0)
    assert "checkpoints/6 is damaged" in messages.text
    assert (run / "damaged_checkpoints/6-1").is_dir()
    assert_close(saved_state(run), expected, 0)
    assert [row["learner_steps"] for row in rows(run)] == [3, 4, 5, 6]
    assert_rows_advance(run)


@pytest.mark.parametrize("spoil", [functools.partial(damage, how="truncate"), shutil.rmtree])
def test_without_a_sound_checkpoint_a_run_never_starts_afresh(run, spoil):
    for step in (3, 6):
        spoil(run / f"checkpoints/{step}")
    before = contents(run)
    with pytest.raises(RunError, match="no sound checkpoint"):
        train(run, 9)
    assert contents(run) == before


@pytest.mark.parametrize("name", ["thesis.tex", "config.json"])
def test_a_folder_that_holds_something_else_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(InputError, match=name):
        train(tmp_path, 1)
    assert list(tmp_path.iterdir()) == [tmp_path / name]


def test_a_non_finite_loss_is_named_and_never_saved(tmp_path):
    with pytest.raises(RunError, match=r"Update 2 gave a non-finite .*value_loss"):
        train(tmp_path, 9, learning_rate=1e30, checkpoint_seconds=0)
    assert saved_steps(tmp_path) == [1]


def test_atari_runs_repeat_exactly_on_split_devices_and_resume(tmp_path):
    settings = TINY_ATARI | {
        "noise": "sticky",
        "learner_devices": 2,
        "actor_devices": 2,
        "num_envs": 4,
    }
    for name in ("a", "b"):
        train(tmp_path / name, 4, **settings)
    assert_close(saved_state(tmp_path / "a"), saved_state(tmp_path / "b"), 0)
    train(tmp_path / "a", 5, **settings)
    last = rows(tmp_path / "a")[-1]
    assert (last["frames"], last["agent_steps"], last["rooms_total"]) == (240, 60, 1)


def test_the_host_waits_once_for_many_updates(monkeypatch):
    fetches = []
    fetch = trainer.fetch_replica
    monkeypatch.setattr(trainer, "fetch_replica", lambda tree: fetches.append(1) or fetch(tree))
    reports = trainer.Trainer(assembly.build_learner(tiny(), "cpu"), devices()).advance(20)
    assert (len(reports), len(fetches)) == (20, 1)


def test_the_stopwatch_leaves_compiling_out():
    with Stopwatch().listening() as watch:
        jax.jit(lambda x: functools.reduce(lambda a, _: jax.numpy.sin(a), range(500), x)).lower(1.0)
        assert watch.lap() < watch.compile_seconds


def test_an_eight_core_host_gets_the_papers_layout():
    config = Config(env="MontezumaRevenge")
    assert placement.learners_per_host(config, 8) == 4
    tpu = type("Tpu", (), {"platform": "tpu", "actors": range(4)})
    assert placement.with_num_envs(config, tpu).num_envs == 384
    assert placement.with_num_envs(config, devices()).num_envs == 32


def test_compiled_code_is_dropped_before_it_uses_up_the_mappings(monkeypatch):
    def mappings():
        return pathlib.Path("/proc/self/maps").read_text().count("\n")

    learner = assembly.build_learner(tiny(), "cpu")
    trainer.Trainer(learner, devices()).advance(1)
    full = mappings()
    monkeypatch.setattr(assembly, "_MOST_MAPPINGS", full - 100)
    assembly.build_learner(tiny(), "cpu")
    assert mappings() < full - 500
