"""The launcher against a fake gcloud, named by its path. Nothing here leaves this machine."""

import io
import json
import subprocess
import sys
import tarfile

import pytest

from launch import job, packages
from tests.launch.commands import call, is_empty, launch
from tests.launch.fake_gcloud import QUEUE, VM
from tests.support import (
    ROOT,
    assert_rows_advance,
    finish,
    loopback_address,
    rows,
    saved_steps,
    train_arguments,
    wait_until,
)


@pytest.mark.parametrize(("hosts", "queued"), [(1, True), (2, False)])
def test_a_spot_job_resumes_after_a_preemption_and_its_vm_is_deleted(
    cloud, tmp_path, monkeypatch, hosts, queued
):
    monkeypatch.setenv("FAKE_HOSTS", str(hosts))
    cloud.write("faults", {"capacity": 1})
    workdir, out = tmp_path / "bucket", tmp_path / "fetched"
    options = [
        "--spot",
        "--shared_folder",
        "--delete_when_done",
        f"--out={out}",
        f"--hosts={hosts}",
    ]
    options += ["--queued"] if queued else [f"--coordinator={loopback_address()}"]
    training = train_arguments(workdir, frames=24 * 40, checkpoint_seconds=0)
    command = [
        sys.executable,
        "-m",
        "launch.tpu",
        "run",
        *cloud.flags,
        *cloud.on_cpu,
        *options,
        "--",
        *training,
    ]
    launcher = subprocess.Popen(
        command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    wait_until(lambda: saved_steps(workdir), launcher)
    cloud.preempt()
    first_row = rows(workdir)[0]
    assert max(saved_steps(workdir)) < 40

    status, output = finish(launcher)
    assert status == 0, output
    assert len(cloud.calls("create", "--spot")) == 3
    assert cloud.read(VM) is cloud.read(QUEUE) is None
    assert "tpu.sh delete" not in output
    assert (rows(out)[0], rows(out)[-1]["learner_steps"]) == (first_row, 40)
    assert_rows_advance(out)
    assert json.loads((out / "config.json").read_text())["num_hosts"] == hosts


def test_a_detached_job_gets_its_arguments_unchanged_and_obeys_every_verb(
    cloud, tmp_path, capsys, messages
):
    workdir = """my "run's" $(touch hacked) `touch hacked`; é"""
    maze = tmp_path / "my maze.txt"
    maze.write_text("#####\n#@..#\n#111#\n#####\n")
    cloud.write("faults", {"ssh": 1})
    settings = {"workdir": workdir, "frames": 10**9, "maze_file": maze, "log_seconds": 0.1}
    assert launch(cloud, **settings) == launch(cloud, **settings) == 0
    assert "already running" in messages.text
    assert "tpu.sh delete --name=vm --zone=europe-west4-a" in messages.text
    assert launch(cloud, seed=1) == 2
    home = cloud.homes()[0]
    wait_until(lambda: rows(home / workdir))

    assert (
        call(cloud, "status")
        == call(cloud, "stop")
        == call(cloud, "status")
        == call(cloud, "logs")
        == 0
    )
    output = capsys.readouterr().out
    assert "job: running" in output
    assert "job: stopped (exit 143)" in output
    assert (home / "blade_job/log.txt").read_text().count("Training blade") == 1
    assert "Interrupted" in output
    assert call(cloud, "fetch", f"--out={tmp_path / 'out'}") == 0
    assert saved_steps(tmp_path / "out") == [rows(home / workdir)[-1]["learner_steps"]]
    assert not list(tmp_path.rglob("hacked"))
    assert call(cloud, "delete") == 0
    assert cloud.read(VM) is None


def test_a_program_error_is_not_retried(cloud, messages):
    assert launch(cloud, "--watch", learning_rate=1e38, frames=2400) == 1
    assert "non-finite" in messages.text
    assert "tpu.sh delete" in messages.text
    assert not cloud.calls("delete")
    assert len(cloud.calls("create")) == 1


def test_falling_back_to_the_cpu_is_an_error(cloud, capsys):
    assert launch(cloud, "--platform=tpu") == 1
    assert "JAX sees 1 cpu device(s), not 1 tpu" in capsys.readouterr().err
    assert not any("worker.py start" in " ".join(made) for made in cloud.calls())
    assert is_empty(cloud)


@pytest.mark.parametrize(
    ("fault", "creates", "message"),
    [
        ("capacity", 3, "no capacity for a v3-8 now. Gave up after --retries=2"),
        ("preempted", 3, "PREEMPTED. Gave up"),
        ("quota", 1, "no quota"),
        ("describe", 0, "UNAVAILABLE"),
    ],
)
def test_retries_are_bounded_and_only_for_what_may_pass(cloud, capsys, fault, creates, message):
    cloud.write("faults", {fault: 99})
    assert launch(cloud, "--watch", "--retries=2") == 1
    assert message in capsys.readouterr().err
    assert len(cloud.calls("create")) == creates
    assert is_empty(cloud)


@pytest.mark.parametrize(
    ("state", "message"), [("NEW_STATE", "is NEW_STATE"), ("CREATING", "still CREATING")]
)
def test_odd_states_are_reported_and_waits_end(cloud, capsys, state, message):
    cloud.write(
        VM, {"state": state, "acceleratorType": "v3-8", "labels": {"created-by": "blade-tpu"}}
    )
    assert launch(cloud, "--wait_seconds=0") == 1
    assert message in capsys.readouterr().err


def test_someone_elses_vm_is_never_touched(cloud, capsys):
    cloud.write(VM, {"state": "PREEMPTED", "acceleratorType": "v3-8"})
    assert launch(cloud, "--watch") == call(cloud, "delete") == call(cloud, "stop") == 2
    assert "did not create it" in capsys.readouterr().err
    assert cloud.calls() == cloud.calls("describe")


@pytest.mark.parametrize(
    ("options", "settings", "message"),
    [
        (["--name=My VM"], {}, "--name"),
        (["--zone=europe"], {}, "--zone"),
        (["--type=v3-9"], {}, "--type"),
        (["--type=v4-8"], {}, "--runtime"),
        (["--spot"], {}, "gs://"),
        (["--shared_folder"], {}, "starts with /"),
        (["--poll_seconds=-1"], {}, "--poll_seconds"),
        (["--wait_seconds=inf"], {}, "--wait_seconds"),
        (["--delete_when_done", "--out=nothing.txt/run"], {}, "--out"),
        (["--jax_version=newest"], {}, "--jax_version"),
        (["--type=v3-32"], {}, "gs://"),
        (["--type=v3-64"], {}, "--batch_size"),
        ([], {"kappa": 0}, "--kappa"),
        ([], {"env": "Brekout"}, "Breakout"),
    ],
)
def test_bad_input_is_refused_before_any_call(cloud, capsys, options, settings, message):
    assert launch(cloud, *options, **settings) == 2
    assert message in capsys.readouterr().err
    assert not cloud.calls()


def test_a_missing_bucket_is_noticed_before_a_vm_is_created(cloud, capsys):
    assert launch(cloud, workdir="gs://no-bucket/run") == 1
    assert "404" in capsys.readouterr().err
    assert not cloud.calls("create")


def test_a_dry_run_prints_the_commands_and_calls_nothing(cloud, capsys):
    sweep = [
        "sweep",
        f"--flagfile={ROOT / 'experiments/figure9.flags'}",
        "--workdir=gs://bucket/a b",
    ]
    options = ["--dry_run", "--type=v3-32", "--spot"]
    assert call(cloud, "run", *options, "--", *sweep) == 0
    assert " delete vm " not in capsys.readouterr().out
    assert call(cloud, "run", *options, "--delete_when_done", "--", *sweep) == 0
    output = capsys.readouterr().out
    for part in (
        "create vm --version=tpu-ubuntu2204-base",
        "scp",
        "check tpu 8",
        "--noises=sticky",
        "--platform=tpu --num_hosts=4",
        "rsync",
        "delete",
    ):
        assert part in output
    for verb in ("status", "logs", "fetch", "stop", "delete"):
        assert call(cloud, verb, "--dry_run") == 0
        assert "compute tpus" in capsys.readouterr().out
    assert not cloud.calls()


def test_workers_get_the_chosen_jax_and_only_the_code():
    lines = packages.requirements(packages.PINNED, "0.9.1")
    assert [line for line in lines if line.startswith("jax")] == ["jax[tpu]==0.9.1"]
    assert "envpool==1.2.5" in lines
    with tarfile.open(fileobj=io.BytesIO(job.archive(job.Job([], "", {}), lines))) as tar:
        names = tar.getnames()
    assert {name for name in names if not name.startswith("blade_tpu/")} == {
        "launch/check.py",
        "launch/worker.py",
        "requirements.txt",
    }
