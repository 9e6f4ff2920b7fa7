"""A fake gcloud, named by its path. Nothing in these tests leaves this machine."""

import os
import pathlib
import shlex
import site
import sys

import pytest

from tests.launch.fake_gcloud import Cloud

# The workers' Python, where a test needs no training. $FAKE_JOB is the job, in shell.
_PYTHON = """#!/bin/sh
test "$1" = -m || exit 0
workdir=${4#--workdir=}
save() { mkdir -p "$workdir" && echo "$1" >> "$workdir/result"; }
forever() { while :; do sleep 0.05; done; }
eval "$FAKE_JOB"
"""


@pytest.fixture
def cloud(tmp_path, monkeypatch):
    fake = Cloud(tmp_path / "cloud")
    fake.root.mkdir()
    script = pathlib.Path(__file__).with_name("fake_gcloud.py")
    program = tmp_path / "fake-gcloud"
    program.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(script)])} "$@"\n')
    program.chmod(0o755)
    (tmp_path / "nothing.txt").write_text("# The workers borrow the tests' packages.\n")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(site.getsitepackages()))
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("FAKE_CLOUD", str(fake.root))
    monkeypatch.setenv("FAKE_HOSTS", "1")
    fake.flags = ["--name=vm", "--zone=europe-west4-a", f"--gcloud={program}", "--poll_seconds=0.2"]
    fake.on_cpu = [
        "--platform=cpu",
        "--cores_per_host=1",
        f"--python={sys.executable}",
        f"--requirements={tmp_path / 'nothing.txt'}",
    ]
    yield fake
    fake.kill_jobs()


@pytest.fixture
def quick_cloud(cloud, tmp_path, monkeypatch):
    """Its workers run the real worker.py, but install nothing and train nothing."""
    tools = tmp_path / "tools"
    tools.mkdir()
    copy = f"cp {shlex.quote(str(tools / 'job'))} blade_job/venv/bin/python"
    scripts = {"job": _PYTHON, "uv": f"#!/bin/sh\nmkdir -p blade_job/venv/bin && {copy}\n"}
    for name, script in scripts.items():
        (tools / name).write_text(script)
        (tools / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tools), prepend=os.pathsep)
    monkeypatch.setenv("FAKE_JOB", "save done")
    cloud.flags.append("--poll_seconds=0")
    return cloud
