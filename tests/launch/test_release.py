"""When a launch deletes its VM, and when it leaves the VM and the job alone."""

import signal
import subprocess
import sys

import pytest

from launch.gcloud import Gcloud
from tests.launch.commands import BUCKET_RUN, call, is_empty, launch, launch_and_delete
from tests.support import ROOT, finish, train_arguments, wait_until

DELETE_COMMAND = "tpu.sh delete --name=vm --zone=europe-west4-a"


def interrupt_after(monkeypatch, text):
    uninterrupted = Gcloud.call

    def interrupted_once(gcloud, *arguments):
        output = uninterrupted(gcloud, *arguments)
        if text in " ".join(arguments):
            monkeypatch.setattr(Gcloud, "call", uninterrupted)
            raise KeyboardInterrupt
        return output

    monkeypatch.setattr(Gcloud, "call", interrupted_once)


def assert_job_runs(cloud):
    assert not cloud.calls("delete")
    assert not (cloud.homes()[0] / "blade_job/stopped").exists()
    wait_until((cloud.homes()[0] / "blade_job/pid").exists)
    assert not (cloud.homes()[0] / "blade_job/exit").exists()


def test_without_flags_run_returns_once_the_job_runs(quick_cloud, monkeypatch, messages):
    monkeypatch.setenv("FAKE_JOB", "forever")
    assert launch(quick_cloud) == 0
    assert_job_runs(quick_cloud)
    assert DELETE_COMMAND in messages.text


def test_a_watch_leaves_the_vm_and_fetches_nothing(quick_cloud, tmp_path, messages):
    assert launch(quick_cloud, "--watch") == 0
    assert "The job finished" in messages.text
    assert DELETE_COMMAND in messages.text
    assert not quick_cloud.calls("delete")
    assert not (tmp_path / "runs").exists()


def test_a_start_that_loses_its_answer_keeps_its_job(quick_cloud, monkeypatch, messages):
    monkeypatch.setenv("FAKE_JOB", "forever")
    quick_cloud.write("faults", {"ssh": 99})
    assert launch(quick_cloud) == 1
    assert_job_runs(quick_cloud)
    assert DELETE_COMMAND in messages.text


def test_a_failed_set_up_deletes_an_older_vm_only_when_asked(quick_cloud):
    assert launch(quick_cloud, "--watch", workdir=BUCKET_RUN) == 0
    quick_cloud.write("faults", {"setup": 99})
    assert launch(quick_cloud, workdir=BUCKET_RUN) == 1
    assert not quick_cloud.calls("delete")
    assert launch_and_delete(quick_cloud, workdir=BUCKET_RUN) == 1
    assert is_empty(quick_cloud)


def test_a_failed_set_up_after_a_restart_leaves_the_vm(quick_cloud, monkeypatch):
    breaks_set_up = """echo '{"setup": 99}' > "$FAKE_CLOUD/faults.json" """
    monkeypatch.setenv("FAKE_JOB", f"{breaks_set_up}; exit 143")
    assert launch(quick_cloud, "--watch", workdir=BUCKET_RUN) == 1
    assert quick_cloud.read("faults") == {"setup": 98}
    assert not quick_cloud.calls("delete")


@pytest.mark.parametrize("options", [["--queued"], ["--delete_when_done"]])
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
    assert launch_and_delete(quick_cloud) == 1
    assert "no such module" in messages.text
    assert is_empty(quick_cloud)


def test_results_are_fetched_beside_earlier_ones(quick_cloud, tmp_path, monkeypatch):
    quick_cloud.write("faults", {"download": 1, "delete": 2})
    assert launch_and_delete(quick_cloud) == 0
    monkeypatch.setenv("FAKE_JOB", "save half; exit 1")
    assert launch_and_delete(quick_cloud) == 1
    assert (tmp_path / "runs/vm/result").read_text() == "done\n"
    assert (tmp_path / "runs/vm-2/result").read_text() == "half\n"
    assert is_empty(quick_cloud)


@pytest.mark.parametrize("fault", ["download", "ssh_job"])
def test_the_only_copy_is_never_deleted(quick_cloud, monkeypatch, messages, fault):
    monkeypatch.setattr("launch.supervisor._MOST_FAILED_POLLS", 4)
    quick_cloud.write("faults", {fault: 99})
    assert launch_and_delete(quick_cloud) == 1
    assert (quick_cloud.homes()[0] / "run/result").exists()
    assert "only copy" in messages.text
    assert "tpu.sh delete" in messages.text


@pytest.mark.parametrize("fault", ["rsync", "ssh_job"])
def test_results_in_a_bucket_need_no_vm(quick_cloud, monkeypatch, fault):
    monkeypatch.setattr("launch.supervisor._MOST_FAILED_POLLS", 4)
    quick_cloud.write("faults", {fault: 99})
    assert launch_and_delete(quick_cloud, workdir=BUCKET_RUN) == 1
    assert is_empty(quick_cloud)
    assert quick_cloud.calls("rsync", BUCKET_RUN)


def test_a_reused_vm_is_kept_only_for_an_earlier_jobs_results(quick_cloud, messages):
    assert launch(quick_cloud, "--watch", workdir="first") == 0
    assert launch_and_delete(quick_cloud, workdir="second") == 0
    quick_cloud.write("faults", {"setup": 1})
    assert launch_and_delete(quick_cloud, workdir="second") == 1
    assert messages.text.count("earlier jobs left first") == 2
    home = quick_cloud.homes()[0]
    (home / "first/result").unlink()
    assert launch_and_delete(quick_cloud, workdir="second") == 0
    assert is_empty(quick_cloud)


def test_a_vm_with_another_job_is_left_alone(quick_cloud, monkeypatch):
    monkeypatch.setenv("FAKE_JOB", "forever")
    assert launch(quick_cloud, workdir=BUCKET_RUN) == 0
    assert launch_and_delete(quick_cloud, workdir=BUCKET_RUN, seed=1) == 2
    assert not (quick_cloud.homes()[0] / "blade_job/stopped").exists()


def test_a_deletion_that_keeps_failing_is_an_error(quick_cloud, messages):
    quick_cloud.write("faults", {"delete": 99})
    assert launch_and_delete(quick_cloud) == 1
    assert "could not be deleted" in messages.text
    assert "tpu.sh delete" in messages.text


@pytest.mark.parametrize("options", [["--queued"], ["--delete_when_done"]])
@pytest.mark.parametrize("step", [" create ", "worker.py check"])
def test_ctrl_c_before_the_job_leaves_nothing(quick_cloud, monkeypatch, step, options):
    interrupt_after(monkeypatch, step)
    assert launch(quick_cloud, *options) == 130
    assert is_empty(quick_cloud)


@pytest.mark.parametrize("step", ["worker.py start", "vm:blade_job/results.tar"])
def test_ctrl_c_after_the_start_leaves_the_vm(quick_cloud, monkeypatch, messages, step):
    interrupt_after(monkeypatch, step)
    assert launch_and_delete(quick_cloud) == 130
    assert not quick_cloud.calls("delete")
    assert DELETE_COMMAND in messages.text


@pytest.mark.parametrize("flag", ["--watch", "--delete_when_done"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_the_watch_and_leaves_the_job(
    quick_cloud, tmp_path, monkeypatch, number, flag
):
    monkeypatch.setenv("FAKE_JOB", "save begun; forever")
    options = [*quick_cloud.flags, *quick_cloud.on_cpu, flag, f"--out={tmp_path / 'out'}"]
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
    status, output = finish(launcher)
    assert status == 128 + number, output
    assert DELETE_COMMAND in output
    assert_job_runs(quick_cloud)


def test_repeated_stops_send_one_signal(quick_cloud, monkeypatch):
    slow_save = "trap 'save signal' TERM; save begun; until test -f go; do sleep 0.02; done"
    monkeypatch.setenv("FAKE_JOB", slow_save)
    assert launch(quick_cloud) == 0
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
