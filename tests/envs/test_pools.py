"""EnvPool's tasks other than Atari. Procgen needs Qt 5, and MuJoCo's pictures need EGL."""

import contextlib
import json
import os
import pathlib
import subprocess
import sys

import envpool
import numpy as np
import pytest

import blade_tpu
from blade_tpu.config import Config
from blade_tpu.envs import catalog
from blade_tpu.envs.atari import Atari
from blade_tpu.errors import InputError
from tests.support import ROOT, finish, rows, start_blade, train

DOOR_KEY, MAZE, DOOM = "MiniGrid-DoorKey-5x5-v0", "PointMaze_Medium-v3", "MyWayHome-v1"


def resolved(env, **settings):
    return catalog.resolve(Config(env=env, **settings))


def group(env, seeds=(0,), render=False, **settings):
    config = resolved(env, **settings)
    return contextlib.closing(config.family(config, seeds, render))


def played(env, actions, **settings):
    """The first step, and one for each action."""
    with group(env, **settings) as envs:
        return [envs.reset(), *(envs.step(np.array([action])) for action in actions)]


def times(steps, flag):
    return [time for time, step in enumerate(steps) if getattr(step, flag)[0]]


@pytest.mark.parametrize("env", ["Pong", "Pong-v5", "ALE/Pong-v5"])
def test_atari_stays_atari(env):
    assert (resolved(env).env, resolved(env).family) == ("Pong", Atari)


def test_a_bare_game_does_not_import_envpool():
    code = (
        "import sys; from blade_tpu.config import Config, registry; registry.all_fields();"
        "Config(env='Pong'); sys.exit('envpool' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], cwd=ROOT).returncode == 0


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("pendulum", {}, "Did you mean Pendulum-v1"),
        ("MyWayHome-v0", {}, "Did you mean MyWayHome-v1"),
        ("envpool:Ant-v5", {}, "Did you mean Ant-v5"),
        ("MiniGrid-MultiRoom-N6-v0", {}, "gym:minigrid:MiniGrid-MultiRoom-N6-v0"),
        ("Basic-v1", {}, "leaves out this scenario's reward.*VizdoomBasic-v1"),
        ("TicTacToe-v1", {}, "several players"),
        ("MultiDuel-v1", {}, "several players"),
        ("MazeEasy-v0", {"episode_steps": 501}, "at most 500"),
        (DOOR_KEY, {"place_key": "room"}, "room is not among .*agent_pos"),
        (DOOR_KEY, {"env_kwargs": {"sise": 6}}, "Did you mean size"),
        (DOOR_KEY, {"env_kwargs": {"size": "six"}}, "wrong type"),
        (DOOR_KEY, {"env_kwargs": {"size": 1}}, 'fails with {"size":1}'),
        (DOOR_KEY, {"env_kwargs": {"max_episode_steps": 6}}, "Use --episode_steps"),
        (DOOM, {"env_kwargs": {"frame_skip": 2}}, "cannot be changed"),
    ],
)
def test_bad_input_gets_one_line(env, settings, message):
    with pytest.raises(InputError, match=message) as error:
        catalog.spec(resolved(env, **settings))
    assert "\n" not in str(error.value)


def test_a_missing_library_names_its_package(monkeypatch):
    def make_spec(task):
        raise ImportError("libQt5Gui.so.5")

    monkeypatch.setattr(envpool, "make_spec", make_spec)
    with pytest.raises(InputError, match="Debian package libqt5gui5"):
        resolved("BigfishHard-v0")


def test_env_kwargs_reach_the_task():
    spec = catalog.spec(resolved(DOOM, env_kwargs={"img_height": 42}))
    assert spec.main.shape == (42, 84, 3)


def test_minigrid_is_a_grid_of_codes():
    spec = catalog.spec(resolved(DOOR_KEY))
    assert (spec.main.kind, spec.main.shape, spec.left_out) == ("grid", (7, 7, 3), ("mission",))


@pytest.mark.parametrize(
    ("env", "action", "typed", "length"),
    [
        ("Pendulum-v1", [0.0], None, 200),
        ("Pendulum-v1", [0.0], 230, 230),
        (DOOR_KEY, 0, 260, 260),
        ("BabyAI-GoToObj-v0", 0, None, 64),
        ("BabyAI-GoToObj-v0", 0, 70, 70),
        ("CliffWalking-v1", 0, 3, 3),
        ("MazeEasy-v0", 4, 3, 3),
        ("MazeEasy-v0", 4, None, 500),
        (DOOM, 0, 3, 3),
    ],
)
def test_time_limits_truncate(env, action, typed, length):
    steps = played(env, [action] * (2 * length + 1), episode_steps=typed)
    assert times(steps, "last") == [length, 2 * length + 1]
    assert (times(steps, "first"), times(steps, "terminal")) == ([0, length + 1], [])


@pytest.mark.parametrize(
    ("env", "actions"), [("CartPole-v1", [0] * 20), ("MiniGrid-Empty-5x5-v0", [2, 2, 1, 2, 2])]
)
def test_a_game_over_on_the_last_step_is_terminal(env, actions):
    end = times(played(env, actions), "terminal")[0]
    assert times(played(env, actions[:end], episode_steps=end), "terminal") == [end]
    assert not times(played(env, actions[: end - 1], episode_steps=end - 1), "terminal")


@pytest.mark.parametrize("env", ["Pendulum-v1", "CoinrunEasy-v0", DOOM])
def test_each_environment_has_its_seed(env):
    with group(env, [5, 9, 5]) as envs:
        first, second, third = envs.reset().observation
    assert (first == third).all()
    assert (first != second).any()


@pytest.mark.parametrize(
    ("env", "action"), [(DOOM, 18), (DOOR_KEY, -1), (DOOR_KEY, 8), ("Pendulum-v1", [np.nan])]
)
def test_bad_actions_never_reach_native_code(env, action):
    with pytest.raises(InputError, match="actions must be"):
        played(env, [action])


def test_a_pause_takes_time_and_changes_nothing():
    pause = catalog.spec(resolved("CartPole-v1")).idle_action
    with group("CartPole-v1", [3, 3], episode_steps=2) as envs:
        start = envs.reset()
        one, two = envs.step(np.array([pause, 1])), envs.step(np.array([1, pause]))
    assert (one.observation[0] == start.observation[0]).all()
    assert (two.observation == one.observation[1]).all()
    assert (one.reward.tolist(), two.last.tolist()) == ([0, 1], [True, True])


def test_places():
    ahead, turned, moved = played("MiniGrid-Empty-5x5-v0", [1, 2])
    assert ahead.place == turned.place != moved.place
    keyed = played("CartPole-v1", [0, 0], place_key="elapsed_step")
    assert len({step.place[0] for step in keyed}) == 3
    # Episodes start near the middle of one of this maze's seven cells.
    with group("PointMaze_UMaze-v3", range(40)) as envs:
        assert len(set(envs.reset().place)) == 7


def test_doom_gives_the_scenarios_own_rewards():
    assert played(DOOM, [0])[1].reward[0] == pytest.approx(-4e-4)
    steps = played("HealthGathering-v1", [0] * 110)
    death = times(steps, "terminal")[0]
    assert steps[death].score[0] == 4 * death - 100


def test_doom_leaves_no_files_or_processes(tmp_path, monkeypatch):
    def children():
        lists = pathlib.Path("/proc/self/task").glob("*/children")
        return {child for path in lists for child in path.read_text().split()}

    monkeypatch.chdir(tmp_path)
    before = children()
    with group(DOOM) as envs:
        assert envs.reset().observation.shape == (1, 84, 84, 3)
        (doom,) = children() - before
        assert os.getpgid(int(doom)) != os.getpgrp()  # Out of Ctrl-C's reach.
    assert not children() - before
    assert not list(tmp_path.iterdir())


def test_what_cannot_render_says_so():
    with group("Taxi-v3", render=True) as envs, pytest.raises(InputError, match="cannot render"):
        envs.reset()
        envs.render()


@pytest.mark.parametrize(
    ("env", "devices", "frames"),
    [(DOOM, 1, 4), (MAZE, 4, 1), ("Pendulum-v1", 1, 1), ("CoinrunEasy-v0", 4, 1)],
)
def test_trains_resumes_and_films(env, devices, frames, tmp_path):
    small = {"torso": "mlp", "longest_side": 16, "method": "rnd"}
    for updates in 1, 2:
        train(tmp_path, updates, env=env, learner_devices=devices, **small)
    assert rows(tmp_path)[-1]["frames"] == 2 * 24 * frames
    run = blade_tpu.load(tmp_path)
    assert run.evaluate(1)["episode_steps"] == [10]
    screens = [moment[0] for moment in run.episode()]
    assert len(screens) == 10
    assert screens[0].shape[2] == 3
    assert screens[0].std() > 0


def test_a_video_without_egl_gets_one_line(tmp_path, monkeypatch):
    train(tmp_path, 1, env=MAZE, method="none")
    monkeypatch.setenv("__EGL_VENDOR_LIBRARY_DIRS", str(tmp_path / "none"))
    arguments = ["evaluate", f"--workdir={tmp_path}", "--episodes=1", f"--video={tmp_path}/a.mp4"]
    status, output = finish(start_blade(arguments))
    assert status > 0
    assert "libegl1" in output.splitlines()[-1]
    assert "Traceback" not in output
    assert json.loads((tmp_path / "evaluation.json").read_text())["episode_steps"] == [10]
