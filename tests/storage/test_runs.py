"""Whole runs and commands, in oddly named folders and in the fake bucket."""

import json
import os
import shutil
import signal
import threading

import pytest

import blade_tpu
from blade_tpu.cli import main
from blade_tpu.storage import checkpoints, files, metrics, progress
from tests.support import (
    TINY,
    as_flags,
    assert_close,
    contents,
    finish,
    rows,
    saved_state,
    start_blade,
    train_arguments,
    wait_until,
)

UPDATE = 24  # Frames.
ODD_NAME = "lr[1] *?{a,b} #%41 é.orbax-checkpoint-tmp"


def train(workdir, updates, **settings):
    return main.run(train_arguments(workdir, frames=updates * UPDATE, **settings))


def steps(workdir):
    return [row["learner_steps"] for row in rows(workdir)]


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("straight")
    assert train(workdir, 4) == 0
    return workdir


@pytest.fixture
def run(straight, tmp_path):
    return shutil.copytree(straight, tmp_path / "run")


@pytest.fixture
def start(request):
    def start_training(workdir, **settings):
        process = start_blade(train_arguments(workdir, frames=10**9, **settings))
        request.addfinalizer(process.kill)
        return process

    return start_training


def test_a_run_resumes_in_a_folder_of_any_name(straight, disk):
    workdir = disk / ODD_NAME / os.fsdecode(b"\xff[0]")
    assert [train(workdir, updates) for updates in (2, 4)] == [0, 0]
    assert steps(workdir) == [2, 4]
    assert_close(saved_state(workdir), saved_state(straight), 0)


@pytest.mark.parametrize("also_gone", [[], ["metrics.jsonl"]])
def test_a_run_without_checkpoints_and_progress_is_not_started_again(run, also_gone, capsys):
    shutil.rmtree(run / "checkpoints")
    for name in ["progress.json", *also_gone]:
        (run / name).unlink()
    before = contents(run)
    assert train(run, 6) == 1
    assert "no sound checkpoint" in capsys.readouterr().err
    assert contents(run) == before


def test_a_run_that_died_before_its_first_checkpoint_starts_again(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "save", lambda *_: 1 / 0)
        assert train(folder, 3) == 1
    assert steps(folder) == [3]
    assert progress.read(folder) is checkpoints.restore(folder, set_aside=False) is None
    assert train(folder, 2) == 0
    assert steps(folder) == [2]


def test_a_row_that_cannot_be_placed_stops_a_resume_before_any_change(run, capsys):
    with open(run / metrics.METRICS, "a") as file:
        file.write('{"frames": 1}\n')
    before = contents(run)
    assert train(run, 6) == 2
    assert "line 2" in capsys.readouterr().err
    assert contents(run) == before


def test_a_run_in_an_empty_bucket_falls_back_from_damage_and_is_evaluated(bucket, straight):
    assert [train(bucket.url, updates, eval_frames=UPDATE) for updates in (2, 3)] == [0, 0]
    bucket.put("checkpoints/3/manifest.ocdbt", b"damaged")
    assert train(bucket.url, 4, eval_frames=0) == 0
    assert bucket.objects["damaged_checkpoints/3-1/manifest.ocdbt"] == b"damaged"
    assert steps(bucket.url) == [1, 2, 4]
    assert_close(saved_state(bucket.url), saved_state(straight), 0)
    assert main.run(["evaluate", f"--workdir={bucket.url}", "--episodes=1"]) == 0
    assert json.loads(bucket.objects["evaluation.json"])["frames"] == 4 * UPDATE
    assert "evaluations/24.json" in bucket.objects
    assert 403 not in {status for *_, status in bucket.log}


def test_training_goes_on_in_an_outage_and_the_logs_and_the_last_save_catch_up(bucket, remote):
    def begin_outage(method, name):
        if method == "POST" and bucket.objects.get("run/metrics.jsonl"):
            bucket.fail_with(429)
            threading.Timer(2, bucket.fail_with, [None]).start()

    bucket.fault = begin_outage
    config = blade_tpu.Config(**TINY, learner_devices=1, frames=40 * UPDATE, log_frames=UPDATE)
    assert blade_tpu.train(config, remote).finished
    assert 429 in {status for *_, status in bucket.log}
    assert steps(remote) == list(range(1, 41))
    assert bucket.log.count(("POST", "run/metrics.jsonl", 200)) < 20
    assert saved_state(remote)["learner.step"] == 40


def test_a_process_in_a_bucket_is_killed_resumed_and_stopped_in_an_outage(bucket, remote, start):
    def kill_in_third_save(method, name):
        if (method, name) == ("POST", "run/checkpoints/3/commit_success.txt"):
            killed.kill()
            return 503
        return None

    bucket.fault = kill_in_third_save
    killed = start(remote, checkpoint_seconds=0)
    assert finish(killed)[0] == -signal.SIGKILL
    bucket.fail_with(None)
    assert train(remote, 4, checkpoint_seconds=60) == 0  # Takes over the stale lease.
    assert steps(remote) == [1, 2, 4]

    process = start(remote, log_seconds=0.2)
    wait_until(lambda: len(steps(remote)) > 3, process)
    bucket.fail_with(503)
    process.terminate()
    threading.Timer(2, bucket.fail_with, [None]).start()
    status, output = finish(process, timeout=60)
    assert (status, "Traceback" in output) == (143, False)
    assert saved_state(remote)["learner.step"] == steps(remote)[-1]
    assert "run/lease" not in bucket.objects


def test_a_stop_in_an_endless_outage_ends_with_one_line(bucket, remote, monkeypatch, capsys):
    def stop_and_fail(method, name):
        if method == "POST" and bucket.objects.get("run/metrics.jsonl"):
            bucket.fail_with(503)
            os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr("blade_tpu.storage.bucket.PATIENCE_SECONDS", 1)
    bucket.fault = stop_and_fail
    assert train(remote, 10**7, log_seconds=0) == 1
    assert "Gave up after 1 s" in capsys.readouterr().err.splitlines()[-1]


def test_a_refused_bucket_gets_one_line(bucket, remote, capsys):
    bucket.fail_with(403)
    assert train(remote, 1) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "does not have permission" in line


def test_a_sweep_in_a_bucket_finds_its_runs_again_and_is_plotted(remote, capsys):
    workdir = remote / ODD_NAME
    settings = as_flags(TINY | {"learner_devices": 1, "frames": 2 * UPDATE})
    sweep = ["sweep", f"--workdir={workdir}", *settings]
    assert main.run(sweep) == 0
    assert main.run([*sweep, "--dry_run"]) == 0
    assert capsys.readouterr().out.endswith("finished\n")
    assert main.run(["plot", f"--workdir={workdir}"]) == 0
    assert "report.html" in files.names_below(workdir / "plots")
