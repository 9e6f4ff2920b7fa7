"""However a launch ends, its VM is deleted unless it holds the only copy of some results."""

import signal
import subprocess
import sys

import pytest

from launch.gcloud import Gcloud
from tests.launch.commands import BUCKET_RUN, call, is_empty, launch
from tests.support import ROOT, finish, train_arguments, wait_until

SAVES_WHEN_ASKED = "trap 'save stopped; exit 143' TERM; save begun; forever"


@pytest.mark.parametrize("options", [[], ["--queued", "--nowatch"]])
@pytest.mark.parametrize("step", ["create_answer", "status", "upload", "setup", "check", "start"])
def test_a_failure_before_the_job_leaves_nothing(quick_cloud, tmp_path, capsys, step, options):
    quick_cloud.write("faults", {step: 99})
    assert launch(quick_cloud, *options) == 1
    assert "ERROR" in capsys.readouterr().err
    assert len(quick_cloud.calls("create")) == 1
    assert is_empty(quick_cloud)
    assert not (tmp_path / "runs").exists()


def test_a_job_that_dies_before_it_writes_leaves_nothing(quick_cloud, monkeypatch, messages):
    monkeypatch.setenv("FAKE_JOB", "echo no such module; exit 1")
    assert launch(quick_cloud) == 1
    assert "no such module" in messages.text
    assert is_empty(quick_cloud)


def test_results_are_fetched_beside_earlier_ones(quick_cloud, tmp_path, monkeypatch):
    quick_cloud.write("faults", {"download": 1, "delete": 2})
    assert launch(quick_cloud) == 0
    monkeypatch.setenv("FAKE_JOB", "save half; exit 1")
    assert launch(quick_cloud) == 1
    assert (tmp_path / "runs/vm/result").read_text() == "done\n"
    assert (tmp_path / "runs/vm-2/result").read_text() == "half\n"
    assert is_empty(quick_cloud)


@pytest.mark.parametrize("fault", ["download", "ssh_job"])
def test_the_only_copy_is_never_deleted(quick_cloud, monkeypatch, messages, fault):
    monkeypatch.setattr("launch.supervisor._MOST_FAILED_POLLS", 4)
    quick_cloud.write("faults", {fault: 99})
    assert launch(quick_cloud) == 1
    assert (quick_cloud.homes()[0] / "run/result").exists()
    assert "only copy" in messages.text
    assert "tpu.sh delete" in messages.text


@pytest.mark.parametrize("fault", ["rsync", "ssh_job"])
def test_results_in_a_bucket_need_no_vm(quick_cloud, monkeypatch, fault):
    monkeypatch.setattr("launch.supervisor._MOST_FAILED_POLLS", 4)
    quick_cloud.write("faults", {fault: 99})
    assert launch(quick_cloud, workdir=BUCKET_RUN) == 1
    assert is_empty(quick_cloud)
    assert quick_cloud.calls("rsync", BUCKET_RUN)


def test_a_reused_vm_is_kept_only_for_an_earlier_jobs_results(quick_cloud, messages):
    assert launch(quick_cloud, "--nodelete_when_done", workdir="first") == 0
    assert launch(quick_cloud, workdir="second") == 0
    quick_cloud.write("faults", {"setup": 1})
    assert launch(quick_cloud, workdir="second") == 1
    assert messages.text.count("earlier jobs left first") == 2
    home = quick_cloud.homes()[0]
    (home / "first/result").unlink()
    assert launch(quick_cloud, workdir="second") == 0
    assert is_empty(quick_cloud)


def test_a_vm_with_another_job_is_left_alone(quick_cloud, monkeypatch):
    monkeypatch.setenv("FAKE_JOB", "forever")
    assert launch(quick_cloud, "--nowatch", workdir=BUCKET_RUN) == 0
    assert launch(quick_cloud, workdir=BUCKET_RUN, seed=1) == 2
    assert not (quick_cloud.homes()[0] / "blade_job/stopped").exists()


def test_a_deletion_that_keeps_failing_is_an_error(quick_cloud, messages):
    quick_cloud.write("faults", {"delete": 99})
    assert launch(quick_cloud) == 1
    assert "could not be deleted" in messages.text
    assert "tpu.sh delete" in messages.text


@pytest.mark.parametrize("step", ["create", "scp", "download"])
def test_ctrl_c_in_any_step_leaves_nothing(quick_cloud, tmp_path, monkeypatch, step):
    uninterrupted = Gcloud.call

    def interrupted_once(gcloud, *arguments):
        output = uninterrupted(gcloud, *arguments)
        if {"download": "vm:blade_job/results.tar"}.get(step, step) in arguments:
            monkeypatch.setattr(Gcloud, "call", uninterrupted)
            raise KeyboardInterrupt
        return output

    monkeypatch.setattr(Gcloud, "call", interrupted_once)
    assert launch(quick_cloud) == 130
    assert is_empty(quick_cloud)
    assert (tmp_path / "runs/vm/result").exists() == (step == "download")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_saves_fetches_and_deletes(quick_cloud, tmp_path, monkeypatch, number):
    monkeypatch.setenv("FAKE_JOB", SAVES_WHEN_ASKED)
    options = [*quick_cloud.flags, *quick_cloud.on_cpu, f"--out={tmp_path / 'out'}"]
    inherited = signal.signal(number, signal.SIG_DFL)  # The tests may run under nohup.
    launcher = subprocess.Popen(
        [sys.executable, "-m", "launch.tpu", "run", *options, "--", *train_arguments("run")],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    signal.signal(number, inherited)
    result = quick_cloud.root / "worker0/run/result"
    wait_until(result.exists, launcher)
    launcher.send_signal(number)
    wait_until((quick_cloud.root / "worker0/blade_job/stopped").exists, launcher)
    launcher.send_signal(signal.SIGHUP)
    status, output = finish(launcher)
    assert status == 128 + number, output
    assert (tmp_path / "out/result").read_text() == "begun\nstopped\n"
    assert is_empty(quick_cloud)


def test_repeated_stops_send_one_signal(quick_cloud, monkeypatch):
    slow_save = "trap 'save signal' TERM; save begun; until test -f go; do sleep 0.02; done"
    monkeypatch.setenv("FAKE_JOB", slow_save)
    assert launch(quick_cloud, "--nowatch") == 0
    home = quick_cloud.homes()[0]
    wait_until((home / "run/result").exists)
    command = [sys.executable, "blade_job/code/launch/worker.py", "stop"]
    first = subprocess.Popen(command, cwd=home)
    wait_until(lambda: "signal" in (home / "run/result").read_text())
    with pytest.raises(subprocess.TimeoutExpired):
        subprocess.run(command, cwd=home, timeout=1)
    (home / "go").touch()
    assert first.wait() == call(quick_cloud, "stop") == 0
    assert (home / "run/result").read_text() == "begun\nsignal\n"
