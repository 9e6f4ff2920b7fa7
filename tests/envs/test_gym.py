"""Gymnasium environments as people write them."""

import itertools
import json
import sqlite3

import gymnasium
import imageio_ffmpeg
import numpy as np
import pytest
from gymnasium import spaces

import blade_tpu
from blade_tpu.cli import main
from blade_tpu.envs import catalog
from blade_tpu.errors import InputError, RunError
from tests.support import assert_close, rows, saved_state, tiny, train, train_arguments

DOOR_KEY = "gym:minigrid:MiniGrid-DoorKey-5x5-v0"
VECTOR = spaces.Box(-np.inf, np.inf, (4,), np.float32)


class Toy(gymnasium.Env):
    """Shows samples of its space, insists on its own actions, and lasts 5 steps."""

    observation_space, action_space = VECTOR, spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.show(), {"cell": (0, 0.5)}

    def show(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        info = {"cell": (self.time // 2, 0.9), "ragged": np.zeros(self.np_random.integers(9))}
        return self.show(), 1.0, self.time == 5, False, info


_names = (f"toy{number}" for number in itertools.count())


def env_of(factory=Toy, **attributes):
    name = next(_names)
    blade_tpu.register_env(name, type("Env", (factory,), attributes))
    return name


def box(shape, high=255, dtype=np.uint8):
    return spaces.Box(0, high, shape, dtype)


@pytest.mark.parametrize(
    ("space", "read", "torso"),
    [
        (box((40, 50, 3)), "a 40x50x3 image", "nature"),
        (box((4, 40, 40)), "a 40x40x4 image", "nature"),
        (box((3, 40, 50), 1, np.float32), "a 40x50x3 image", "nature"),
        (box((4, 20, 20, 3)), "a 20x20x12 image", "small"),
        (box((240, 320, 3)), "a 80x106x3 image", "nature"),
        (box((20, 20)), "a 20x20x1 image", "small"),
        (box((2, 2), 1), "a 2x2x1 grid", "cells"),
        (box((20, 7, 7), 5, np.int64), "a 7x7x20 grid", "cells"),
        (spaces.MultiBinary((10, 10, 4)), "a 10x10x4 grid", "cells"),
        (box((4, 17), 1, np.float64), "a vector of 68", "mlp"),
        (box((), 1, np.float32), "a vector of 1", "mlp"),
        (spaces.MultiDiscrete([2, 3]), "a vector of 5", "mlp"),
        (
            spaces.Tuple([spaces.Discrete(3), VECTOR]),
            "0 as a vector of 3, 1 as a vector of 4",
            "mlp",
        ),
    ],
    ids=str,
)
def test_each_space_is_read_as_what_it_is(space, read, torso):
    config = tiny(env=env_of(observation_space=space))
    spec = catalog.spec(config)
    assert (", ".join(map(str, spec.parts)), config.torso) == (read, torso)
    seen = spec.main_of(config.family(config, [0, 1]).reset().observation)
    assert (seen.shape, seen.dtype) == ((2, *spec.main.shape), spec.main.dtype)


def test_channels_move_last_blocks_are_averaged_and_discrete_values_are_one_hot():
    space = spaces.Dict(view=box((2, 6, 6)), turn=spaces.Discrete(3, start=-1))
    config = tiny(env=env_of(observation_space=space), longest_side=3)
    view, turn = sorted(catalog.spec(config).parts, key=lambda part: part.kind)
    pixels = np.arange(72, dtype=np.uint8).reshape(1, 2, 6, 6) * 2
    assert view.read(pixels)[0, 0].tolist() == [[7, 79], [11, 83], [15, 87]]
    assert turn.read(np.array([-1, 1])).tolist() == [[1, 0, 0], [0, 0, 1]]


def test_stock_minigrid_trains_says_what_it_reads_and_takes_its_own_observations(
    tmp_path, messages
):
    train(tmp_path, 3, env=DOOR_KEY, method="blade_plus", learner_devices=2)
    assert "image as a 7x7x3 grid; mission is left out" in messages.text
    assert 1 <= rows(tmp_path)[-1]["places_per_episode"] <= rows(tmp_path)[-1]["places_total"] <= 9
    observation = gymnasium.make("MiniGrid-DoorKey-5x5-v0").reset(seed=0)[0]
    batched = {name: np.array([value]) for name, value in observation.items()}
    assert blade_tpu.load(tmp_path).policy().act(batched, first=True)[0] in range(7)
    video = tmp_path / "film.mp4"
    assert main.run(["evaluate", f"--workdir={tmp_path}", "--episodes=1", f"--video={video}"]) == 0
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == 10


def test_a_flag_overrides_the_guess_and_a_wrong_one_names_the_parts():
    spec = catalog.spec(tiny(env=DOOR_KEY, read_as="image=vector, direction=ignored"))
    assert [str(part) for part in spec.parts] == ["image as a vector of 147"]
    for read_as, message in [
        ("picture=grid", "the parts direction, image, mission"),
        ("image=gird", "Did you mean grid"),
        ("mission=vector", "can only be ignored"),
        ("direction=image", "no image"),
    ]:
        with pytest.raises(InputError, match=message):
            tiny(env=DOOR_KEY, read_as=read_as)


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(2, start=5),
        spaces.MultiDiscrete([[2, 3]], start=[[1, -1]]),
        spaces.MultiBinary(3),
        spaces.Box(np.float32([[2, -np.inf]]), np.float32([[3, np.inf]])),
        spaces.Box(-2, 2, (2,), np.int64),
    ],
    ids=str,
)
def test_training_acting_and_scoring_use_the_environments_own_actions(tmp_path, space):
    train(tmp_path, 2, env=env_of(action_space=space), noise="sticky")
    run = blade_tpu.load(tmp_path)
    actions = run.policy(16).act(np.zeros((16, 4)), first=True)
    assert all(space.contains(action.astype(space.dtype)) for action in actions)
    assert len(np.unique(actions, axis=0)) > 1
    assert (run.score(np.zeros((2, 16, 4)), actions[None]) > 0).all()


@pytest.mark.parametrize(("typed", "steps"), [(None, 200), (1000, 1000), (50, 50)])
def test_a_typed_time_limit_replaces_the_environments_own(typed, steps):
    config = tiny(env="gym:MountainCar-v0", episode_steps=typed)
    envs = config.family(config, [0])
    envs.reset()
    ends = (n for n in itertools.count(1) if envs.step(np.ones(1, int)).last[0])
    assert next(ends) == steps


def test_arguments_reach_the_constructor_and_are_stored(tmp_path):
    arguments = {"env": "gym:FrozenLake-v1", "env_kwargs": {"map_name": "8x8"}}
    train(tmp_path, 1, **arguments)
    assert blade_tpu.load(tmp_path).spec.observation_shape == (64,)
    assert json.loads((tmp_path / "config.json").read_text())["env_kwargs"] == '{"map_name":"8x8"}'
    for text, message in [('{"size": 1}', "--env_kwargs.*size"), ("size=1", "must be JSON")]:
        with pytest.raises(InputError, match=message):
            tiny(env="gym:FrozenLake-v1", env_kwargs=text)


def test_places_come_from_a_named_key_and_survive_a_resume(tmp_path):
    env = env_of()
    for updates in 2, 3:
        train(tmp_path, updates, env=env, place_key="cell")
    assert [(x["places_per_episode"], x["places_total"]) for x in rows(tmp_path)] == [(3, 3)] * 2
    assert saved_state(tmp_path)["places"].shape == (3,)
    with pytest.raises(InputError, match="Did you mean cell"):
        tiny(env=env, place_key="cel")


def test_each_environment_stays_on_its_thread_and_is_closed(tmp_path):
    made, closed = [], []

    class Database(Toy):
        def __init__(self):
            self.connection = sqlite3.connect(":memory:")  # It refuses any other thread.
            made.append(self)

        def show(self):
            self.connection.execute("select 1")
            return super().show()

        def close(self):
            self.connection.close()
            closed.append(self)

    train(tmp_path, 8, env=env_of(Database), num_envs=16, eval_frames=96, eval_episodes=2)
    assert len(made) == len(closed) == 1 + 16 + 2 * 2


def test_workers_give_the_same_run_and_pass_on_an_error(tmp_path):
    for workers in 0, 3:
        train(tmp_path / str(workers), 3, env=DOOR_KEY, method="none", env_workers=workers)
    assert_close(saved_state(tmp_path / "3"), saved_state(tmp_path / "0"), 0)

    class Brittle(gymnasium.Env):
        observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            self.is_doomed = bool(seed)
            return 0, {}

        def step(self, action):
            return 0, 1 / (not self.is_doomed), False, False, {}

    with pytest.raises(RunError, match="ZeroDivisionError"):
        train(tmp_path / "brittle", 3, env=env_of(Brittle), method="none", env_workers=1)


def test_in_workers_the_global_generator_is_seeded():
    class Dice(gymnasium.Env):
        observation_space, action_space = spaces.Box(0, 1, (2,)), spaces.Discrete(2)

        def reset(self, *, seed=None, options=None):
            return np.random.rand(2), {}

        def step(self, action):
            return np.random.rand(2), 0, False, False, {}

    config, seen = tiny(env=env_of(Dice), env_workers=1), []
    for seed in 1, 1, 2:
        envs = config.family(config, [seed])
        seen.append(envs.reset().observation.tolist())
        envs.close()
    assert seen[0] == seen[1] != seen[2]


def test_what_cannot_render_gets_one_line_and_no_file(tmp_path, capsys):
    for name, attributes in {"a": {"__init__": lambda self: None}, "b": {}}.items():
        attributes = attributes or {"__init__": lambda self, render_mode=None: None}
        assert main.run(train_arguments(tmp_path / name, env=env_of(**attributes), frames=1)) == 0
        capsys.readouterr()
        video = tmp_path / "film.mp4"
        assert main.run(["evaluate", f"--workdir={tmp_path / name}", f"--video={video}"]) == 2
        (line,) = capsys.readouterr().err.splitlines()
        assert "--video" in line
        assert not video.exists()


def test_an_array_that_the_environments_reuse_is_copied():
    shared = np.zeros(4, np.float32)

    def show(self):
        shared[:] = self.np_random.random()
        return shared

    config = tiny(env=env_of(show=show))
    assert len(np.unique(config.family(config, [0, 1, 2]).reset().observation)) == 3
