"""Real processes: signals, kills, crashes, full disks and several hosts."""

import functools
import os
import random
import resource
import signal
import time

import pytest

from blade_tpu.cli import main
from tests.support import (
    assert_close,
    assert_rows_advance,
    finish,
    loopback_address,
    rows,
    saved_state,
    saved_steps,
    start_blade,
    train_arguments,
    wait_until,
)

UPDATE = 24


@pytest.fixture
def start():
    processes = []

    def start_training(workdir, **settings):
        processes.append(start_blade(train_arguments(workdir, **{"frames": 10**9} | settings)))
        return processes[-1]

    yield start_training
    for process in processes:
        process.kill()
        process.communicate()


def has_saved_after(workdir, step):
    return max(saved_steps(workdir), default=0) > step


def straight_run(workdir, step, **settings):
    assert main.run(train_arguments(workdir, frames=step * UPDATE, **settings)) == 0
    return saved_state(workdir)


def test_kills_at_random_moments_lose_nothing(start, tmp_path):
    workdir, rng, step = tmp_path / "killed", random.Random(0), 0
    for _ in range(3):
        process = start(workdir, checkpoint_seconds=0)  # A save is nearly always in flight.
        wait_until(functools.partial(has_saved_after, workdir, step), process)
        time.sleep(rng.uniform(0, 0.5))
        process.kill()
        assert "damaged" not in finish(process)[1]
        step = max(saved_steps(workdir))
    assert_close(straight_run(workdir, step + 2), straight_run(tmp_path / "straight", step + 2), 0)
    assert_rows_advance(workdir)
    assert len(list(workdir.glob("checkpoints/*"))) == 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_saves_and_exits_and_a_second_process_is_refused(start, tmp_path, number, capsys):
    process = start(tmp_path, log_seconds=0.1)
    wait_until(lambda: rows(tmp_path), process)
    assert main.run(train_arguments(tmp_path)) == 2
    assert "another process" in capsys.readouterr().err
    process.send_signal(number)
    time.sleep(0.01)
    process.send_signal(number)  # As `timeout` does.
    status, output = finish(process, timeout=15)
    assert status == 128 + number
    assert "frames/s" in output
    assert "\r" not in output
    assert saved_steps(tmp_path) == [rows(tmp_path)[-1]["learner_steps"]]


FAULTS = """
import ctypes, pathlib, time, gymnasium, jax, blade_tpu
from gymnasium.envs.classic_control import CartPoleEnv
from blade_tpu.explorers.none import NoCuriosity

def crash(*_):
    pathlib.Path(__file__).with_name("crashed").write_text(str(time.time()))
    raise ZeroDivisionError("the original error")

class Brittle(CartPoleEnv):
    count = 0
    def step(self, action):
        self.count += 1
        return super().step(action) if self.count < 80 else crash()

class Stuck(CartPoleEnv):
    count = 0
    def step(self, action):
        self.count += 1
        if self.count < 80:  # Past the random play with which a run starts.
            return super().step(action)
        pathlib.Path(__file__).with_name("stuck").touch()
        lock, libc = ctypes.create_string_buffer(64), ctypes.PyDLL(None)
        for _ in range(2):  # A deadlock in native code that holds the interpreter's lock.
            libc.pthread_mutex_lock(lock)

class Spoilt(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, float("nan"), *rest

class Broken(NoCuriosity):
    def next_state(self, state, encoder_params):
        jax.debug.callback(crash)
        return state

for env in Brittle, Stuck, Spoilt:
    gymnasium.register(f"{env.__name__}-v0", env)
blade_tpu.register("broken", Broken)
"""


@pytest.mark.parametrize(
    ("env", "method"), [("gym:Brittle-v0", "none"), ("gym:CartPole-v1", "broken")]
)
def test_an_error_in_an_actor_or_the_learner_ends_the_process(start, tmp_path, env, method):
    (tmp_path / "faults.py").write_text(FAULTS)
    status, output = finish(
        start(tmp_path / "run", plugin=tmp_path / "faults.py", env=env, method=method)
    )
    assert status == 1
    assert "the original error" in output
    assert time.time() - float((tmp_path / "crashed").read_text()) < 10


def test_a_second_signal_ends_a_process_that_hangs(start, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    process = start(tmp_path / "run", plugin=tmp_path / "faults.py", env="gym:Stuck-v0")
    wait_until((tmp_path / "stuck").exists, process)
    process.terminate()
    time.sleep(1)
    assert process.poll() is None
    process.send_signal(signal.SIGINT)
    assert finish(process, timeout=5)[0] == -signal.SIGKILL


def test_a_nan_from_the_environment_is_blamed_on_it(start, tmp_path):
    (tmp_path / "faults.py").write_text(FAULTS)
    process = start(tmp_path / "run", plugin=tmp_path / "faults.py", env="gym:Spoilt-v0")
    status, output = finish(process)
    assert (status, "learning_rate" in output) == (1, False)
    assert "The environment gave a reward that is NaN" in output


def test_a_closed_pipe_and_a_hang_up_under_nohup_do_not_end_the_run(tmp_path):
    arguments = train_arguments(tmp_path, frames=10**9, log_seconds=0.05)
    process = start_blade(
        arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN)
    )
    process.stdout.readline()
    process.stdout.close()
    try:
        process.send_signal(signal.SIGHUP)
        wait_until(lambda: len(rows(tmp_path)) > 5, process)
    finally:
        process.terminate()
    assert process.wait(15) == 143
    assert saved_steps(tmp_path)


def test_ctrl_c_in_a_sweep_saves_its_runs(tmp_path):
    arguments = ["sweep", *train_arguments(tmp_path, frames=10**9, log_seconds=0.05)[1:]]
    process = start_blade(arguments, start_new_session=True)
    run = tmp_path / "blade-none-intrinsic-seed0"
    try:
        wait_until(lambda: rows(run), process)
    finally:
        os.killpg(process.pid, signal.SIGINT)
    assert finish(process, timeout=15)[0] == 130
    assert saved_steps(run) == [rows(run)[-1]["learner_steps"]]


def test_wide_latents_on_two_devices_and_one_core_do_not_deadlock(tmp_path):
    wide = {"method": "blade_plus", "latent_size": 128, "learner_devices": 2, "frames": 5 * UPDATE}
    core = {min(os.sched_getaffinity(0))}
    process = start_blade(
        train_arguments(tmp_path, **wide), preexec_fn=lambda: os.sched_setaffinity(0, core)
    )
    assert finish(process)[0] == 0


def test_a_disk_that_takes_no_more_gives_a_clear_error_and_keeps_old_checkpoints(start, tmp_path):
    before = straight_run(tmp_path, 2)
    process = start(tmp_path, checkpoint_seconds=0)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (12_000, 12_000))
    status, output = finish(process)
    assert status == 1
    assert "Older checkpoints are kept" in output
    assert "Traceback" not in output
    assert_close(saved_state(tmp_path), before, 0)


def test_two_hosts_make_the_update_of_one_and_survive_a_kill(start, tmp_path):
    workdir = tmp_path / "pod"

    def start_hosts(**settings):
        shared = {"num_hosts": 2, "learner_devices": 2, "coordinator": loopback_address()}
        return [start(workdir, host_index=index, **shared | settings) for index in range(2)]

    assert [finish(host)[0] for host in start_hosts(frames=3 * UPDATE)] == [0, 0]
    assert_close(saved_state(workdir), straight_run(tmp_path / "one", 3, learner_devices=4))
    assert rows(workdir)[-1]["episodes"] == rows(tmp_path / "one")[-1]["episodes"]

    first, second = start_hosts(checkpoint_seconds=0)
    wait_until(lambda: has_saved_after(workdir, 3), first)
    second.kill()
    assert finish(first, timeout=60)[0] != 0

    step = max(saved_steps(workdir))
    first, second = start_hosts(checkpoint_seconds=0)
    wait_until(lambda: has_saved_after(workdir, step), first)
    second.terminate()  # The other host agrees to stop.
    results = [finish(host, timeout=60) for host in (first, second)]
    assert [status for status, _ in results] == [143, 143]
    assert f"Resuming at {step * UPDATE}" in results[0][1]
    assert_rows_advance(workdir)
