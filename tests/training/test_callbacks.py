"""Training from Python: callbacks, the result, and notebooks."""

import signal
import subprocess
import sys
import time

import pytest

import blade_tpu
from blade_tpu.training import notebook
from tests import support
from tests.support import ROOT, TINY, assert_close, rows, saved_state, saved_steps, tiny, train

UPDATE = 24  # Frames.
CONFIG = tiny(frames=4 * UPDATE, log_frames=UPDATE)


def test_a_callback_sees_each_row_and_stops_a_run_that_then_resumes(tmp_path):
    stopped = blade_tpu.train(CONFIG, tmp_path / "run", lambda row: row["learner_steps"] == 2)
    assert (stopped.finished, stopped.frames) == (False, 2 * UPDATE)
    seen = []
    result = blade_tpu.train(CONFIG, tmp_path / "run", lambda row: seen.append(row) or seen)
    assert result.finished
    assert seen == rows(tmp_path / "run")[2:]
    assert result.metrics["learner_steps"].tolist() == [1, 2, 3, 4]
    train(tmp_path / "straight", 4)
    assert_close(saved_state(tmp_path / "run"), saved_state(tmp_path / "straight"), 0)

    assert len(stopped.metrics) == 2
    assert_close(stopped.run.state, blade_tpu.load(tmp_path / "run", checkpoint=2).state, 0)
    again = blade_tpu.train(CONFIG, tmp_path / "run")
    assert again.policy(3).act(again.run.spec.blank(3), first=True).shape == (3,)


def test_a_callback_that_raises_loses_nothing(tmp_path):
    with pytest.raises(KeyError, match="typo"):
        blade_tpu.train(CONFIG, tmp_path, lambda row: row["typo"])
    assert saved_steps(tmp_path) == [1]


def test_a_notebook_gets_a_bar_and_survives_two_interrupts(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(notebook, "is_kernel", lambda: True)
    result = blade_tpu.train(CONFIG, tmp_path, lambda _: signal.raise_signal(signal.SIGINT))
    assert (result.finished, result.signal_number) == (False, signal.SIGINT)
    assert "50%|" in capsys.readouterr().err

    def insist(_):
        for _ in range(2):
            signal.raise_signal(signal.SIGINT)
            time.sleep(0.2)

    with pytest.raises(KeyboardInterrupt):
        blade_tpu.train(CONFIG, tmp_path, insist)


def test_one_hosts_callback_stops_both_of_a_fine_tuned_run(tmp_path):
    train(tmp_path / "source", 1)
    settings = TINY | {
        "num_hosts": 2,
        "coordinator": support.loopback_address(),
        "log_frames": UPDATE,
    }
    settings |= {"init_from": str(tmp_path / "source"), "eval_frames": UPDATE}
    script = f"""
import sys, blade_tpu
host = int(sys.argv[1])
callback = (lambda row: row["learner_steps"] == 2) if host else None
result = blade_tpu.train(blade_tpu.Config(**{settings}, host_index=host), sys.argv[2], callback)
print("result", result.finished, result.frames, len(result.metrics), result.run.step)
"""
    options = {"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    hosts = [
        subprocess.Popen([sys.executable, "-c", script, host, tmp_path / "run"], **options)
        for host in "01"
    ]
    try:
        for host in hosts:
            assert "result False 48 2 2" in support.finish(host)[1]
    finally:
        hosts[1].kill()
    assert saved_steps(tmp_path / "run") == [0, 1, 2]
