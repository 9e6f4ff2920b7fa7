"""What is checked before a job starts, and what is shown once it has."""

import zipfile
from unittest import mock

import pytest

from launch import check, packages
from tests.launch.commands import BUCKET_RUN, call, launch


@pytest.fixture
def requirements(cloud, tmp_path):
    """A file of pins, with the only wheels that uv may see."""
    wheels = tmp_path / "wheels"
    wheels.mkdir()
    for name, version, needs in [
        ("jax", "0.9.1", ""),
        ("jax", "0.10.1", ""),
        ("jax", "0.11.0", "Requires-Python: >=3.99\n"),
        ("flax", "1.0", "Requires-Dist: jax>=0.10\n"),
    ]:
        with zipfile.ZipFile(wheels / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
            about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}"
            wheel.writestr(f"{name}-{version}.dist-info/METADATA", about + "Provides-Extra: tpu\n")
    path = tmp_path / "pins.txt"
    path.write_text(f"--no-index\n--find-links {wheels}\njax[tpu]==0.10.1  # Tested.\nflax==1.0\n")
    return path


@pytest.mark.parametrize(
    ("version", "line", "cause"),
    [
        ("0.9.1", "", "jax>=0.10"),
        ("0.10.77", "", "no version of jax"),
        ("0.11.0", "", ">=3.99"),
        ("1x", "", "not part of a valid version"),
        ("0.10.1", "flux", "flux was not found"),
        ("0.10.1", "-c nothing.txt", "nothing.txt"),
        ("0.10.1", "--requirement=pins.txt", "includes itself"),
    ],
)
def test_packages_that_cannot_install_are_refused_before_any_call(
    cloud, requirements, capsys, version, line, cause
):
    requirements.write_text(requirements.read_text() + line)
    assert launch(cloud, f"--requirements={requirements}", f"--jax_version={version}") == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert cause in message
    assert not cloud.calls()


def test_packages_that_can_install_are_sent(requirements):
    lines = packages.checked(requirements, "0.10.1", packages.PYTHON)
    assert (lines[0], lines[-1]) == ("jax[tpu]==0.10.1", "flax==1.0")


def test_the_check_of_a_bucket_only_writes_and_removes_one_object(monkeypatch):
    files = mock.Mock(spec=["folder_path", "is_remote", "write_whole"])
    probe = files.folder_path.return_value = mock.Mock(spec=["unlink"])
    monkeypatch.setattr(check, "files", files)
    check.check_writable("gs://bucket/lr[1]")
    assert files.folder_path.call_args.args[0].startswith("gs://bucket/blade-probe-")
    files.write_whole.assert_called_once_with(probe, b"probe")
    probe.unlink.assert_called_once_with()

    files.write_whole.side_effect = Exception("403 Forbidden")
    with pytest.raises(SystemExit, match="cannot write to gs://bucket/run: 403"):
        check.check_writable("gs://bucket/run")


def test_the_check_of_a_disk_leaves_nothing(tmp_path):
    check.check_writable(str(tmp_path / "new/lr[1]"))
    assert not list(tmp_path.iterdir())
    (tmp_path / "file").touch()
    with pytest.raises(SystemExit, match="Not a directory"):
        check.check_writable(str(tmp_path / "file/run"))


@pytest.mark.parametrize("leader", [0, 1])
def test_a_pod_needs_no_agent_and_its_logs_end_with_the_progress(
    quick_cloud, monkeypatch, capsys, leader
):
    monkeypatch.setenv("FAKE_HOSTS", "2")
    monkeypatch.setenv("FAKE_JOB", f"case $PWD in *{leader}) echo 48 frames;; *) echo hi;; esac")
    assert launch(quick_cloud, "--hosts=2", "--watch", workdir=BUCKET_RUN) == 0
    assert call(quick_cloud, "logs") == 0
    assert capsys.readouterr().out.endswith(f"hi\n==> worker {leader} <==\n48 frames\n")
