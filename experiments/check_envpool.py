"""Compares EnvPool's rewrites with their originals.

    python experiments/check_envpool.py smoke | play | states | minigrid [PATTERN]

`play` and `states` need mujoco, gymnasium-robotics, box2d and vizdoom, and `minigrid` minigrid.
"""

import contextlib
import importlib
import itertools
import re
import subprocess
import sys
import tempfile

import envpool
import gymnasium
import numpy as np
from scipy import ndimage, stats

from blade_tpu.config import Config
from blade_tpu.envs import catalog
from blade_tpu.envs.pools import native, traits
from blade_tpu.errors import InputError
from blade_tpu.spaces.observations import split

DOOM = "vizdoom.gymnasium_wrapper:Vizdoom{}-MultiBinary-v1"
# Episodes of random play.
PLAYED = {
    **dict.fromkeys(["CartPole-v1", "FrozenLake-v1", "FrozenLake8x8-v1", "Blackjack-v1"], 1000),
    **dict.fromkeys(["Pendulum-v1", "LunarLander-v3", "LunarLanderContinuous-v3"], 200),
    **dict.fromkeys(["Hopper-v4", "Hopper-v5", "Walker2d-v4", "Walker2d-v5", "Reacher-v5"], 200),
    **dict.fromkeys(["InvertedPendulum-v5", "Humanoid-v5"], 100),
    **dict.fromkeys(["Ant-v4", "Ant-v5", "PointMaze_UMazeDense-v3", "Taxi-v3", "Pusher-v5"], 60),
    **dict.fromkeys(["Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0"], 20),
    **dict.fromkeys(["HalfCheetah-v5", "Swimmer-v5", "BipedalWalker-v3", "CliffWalking-v1"], 20),
    **dict.fromkeys(traits.DOOM_REWARDS, 12),
}
WALL, DOOR, GOAL, LAVA = 2, 4, 8, 9
LAYOUTS = 200


def ours(task, count, render=False, **settings):
    config = catalog.resolve(Config(env=task, **settings))
    return contextlib.closing(config.family(config, range(count), render))


def sampler(task):
    space = envpool.make_spec(task, **traits.of(task).options).gymnasium_action_space
    space.seed(0)
    return space.sample


def one(task):
    """Takes a task through two short episodes and a picture."""
    try:
        with ours(task, 2, True, episode_steps=3) as envs:
            sample, spec = sampler(task), catalog.spec(envs.config)
            envs.reset()
            steps = [envs.step(np.array([sample(), sample()])) for _ in range(8)]
            assert all(np.isfinite(x).all() for x in split(spec.parts, steps[-1].observation))
            print("ends", [int(step.last[0]) for step in steps], spec.main, end="; ")
            print("picture", envs.render().shape)
    except InputError as error:
        print(error)


def smoke(pattern):
    """One task of each family, or all that match, in a process and a folder of its own."""
    tasks = traits.families()
    chosen = {family: task for task, family in reversed(tasks.items()) if family != "atari"}
    for task in filter(re.compile(pattern).search, tasks) if pattern else chosen.values():
        print(f"{tasks[task]} {task}:", end=" ", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            status = subprocess.run([sys.executable, __file__, "one", task], cwd=folder).returncode
        if status:
            print("FAILED with status", status)


def our_episodes(task, count, limit):
    """The return, the length and whether it was a game over, of each."""
    sample, episodes, length = sampler(task), [], 0
    with ours(task, 1, **limit) as envs:
        envs.reset()
        while len(episodes) < count:
            step = envs.step(np.array([sample()]))
            length = 0 if step.first[0] else length + 1
            if step.last[0]:
                episodes.append((step.score[0], length, step.terminal[0]))
    return np.array(episodes)


def their_episodes(env, count, sample):
    episodes = []
    for seed in range(count):
        env.reset(seed=seed)
        total = 0
        for length in itertools.count(1):
            _, reward, terminal, truncated, _ = env.step(sample())
            total += reward
            if terminal or truncated:
                episodes.append((total, length, terminal))
                break
    env.close()
    return np.array(episodes)


def original(task):
    """The environment, and what draws its actions as ours are drawn."""
    if task not in traits.DOOM_REWARDS:
        module = "gymnasium_robotics:" * (traits.families()[task] == "mujoco.robotics")
        env = gymnasium.make(module + task.replace("Taxi-v3", "Taxi-v4"))
        env.action_space.seed(1)
        return env, env.action_space.sample
    name = task.removesuffix("-v1").replace("The", "")
    env = gymnasium.make(DOOM.format(name), frame_skip=traits.DOOM_FRAMES)
    names = [button.name for button in env.unwrapped.game.get_available_buttons()]
    opposites = [(names.index(x), names.index(x[:-4] + "RIGHT")) for x in names if "LEFT" in x]
    combined = itertools.product((0, 1), repeat=len(names))
    allowed = np.int8([x for x in combined if not any(x[a] and x[b] for a, b in opposites)])
    rng = np.random.default_rng(0)
    return env, lambda: rng.choice(allowed)


def alike(first, second):
    """The least p-value that two samples' columns are drawn alike."""
    columns = zip(np.round(first, 3).T, np.round(second, 3).T, strict=True)
    return min(stats.ks_2samp(x, y, method="asymp").pvalue for x, y in columns)


def play(pattern):
    """Mean return, length and share of game overs under random play: ours, then the original's."""
    for task in filter(re.compile(pattern).search, PLAYED):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            env, sample = original(task)
            limit = {"episode_steps": 500} if task.startswith("Cliff") else {}
            env = gymnasium.wrappers.TimeLimit(env, 500) if limit else env
            theirs = their_episodes(env, PLAYED[task], sample)
        own = our_episodes(task, PLAYED[task], limit)
        print(task, own.mean(0).round(2), theirs.mean(0).round(2), f"p={alike(own, theirs):.2g}")


def _set_point(env, observation):
    env.point_env.set_state(observation["observation"][:2], observation["observation"][2:])
    env.goal = observation["desired_goal"]


def _angles(x):
    return [
        *np.arctan2(x[1 : len(x) * 2 // 3 : 2], x[: len(x) * 2 // 3 : 2]),
        *x[len(x) * 2 // 3 :],
    ]


def states(pattern):
    """The largest difference in one step from the same state."""
    mazes = [f"PointMaze_{size}-v3" for size in ("Open", "UMaze", "Medium", "Large")]
    plain = ["CartPole-v1", "MountainCar-v0", "MountainCarContinuous-v0"]
    for task in filter(re.compile(pattern).search, [*plain, "Pendulum-v1", "Acrobot-v1", *mazes]):
        (env, sample), pool = original(task), envpool.make_gymnasium(task)
        env, now, errors, ended = env.unwrapped, pool.reset()[0], [], False
        for _ in range(3000):
            before, action, was_ended = now, sample(), ended
            now, reward, terminal, truncated, _ = pool.step(np.array([action]))
            ended = terminal[0] or truncated[0]
            if was_ended:
                continue
            env.steps_beyond_terminated = None
            if task in mazes:
                _set_point(env, {name: x[0] for name, x in before.items()})
            else:
                env.state = np.array(before[0] if task in plain else _angles(before[0]), float)
            seen, their_reward, their_end, *_ = env.step(action)
            gap = seen["observation"] - now["observation"] if task in mazes else seen - now
            errors.append([abs(gap).max(), abs(their_reward - reward[0]), their_end != terminal[0]])
        print(task, "observation, reward, game over:", np.max(errors, 0))


def _layout(grid, position):
    """Whether all objects can be reached if doors open, then counts and places to compare."""
    kinds = grid[..., 0]
    regions = ndimage.label(~np.isin(kinds, (WALL, LAVA)))[0]
    reached = regions == regions[tuple(position)]
    counts = np.bincount(kinds.ravel(), minlength=10)
    locked = np.sum((kinds == DOOR) & (grid[..., 2] == 2))
    return [
        reached[(kinds > DOOR) & (kinds <= GOAL)].all(),
        reached.sum(),
        locked,
        *counts,
        *position,
    ]


def minigrid(pattern):
    """For one task of each group: a flood fill, the layouts' statistics and the time limit."""
    importlib.import_module("minigrid")
    tasks = [task for task, family in traits.families().items() if family == "minigrid"]
    groups = {re.match(r"\w+-[A-Za-z]+?(?=S\d|\d|-)", task)[0]: task for task in tasks}
    for task in filter(re.compile(pattern).search, tasks) if pattern else groups.values():
        if "WFC" in task and not pattern:  # Each layout takes seconds.
            continue
        name = task if task in gymnasium.registry else task.rpartition("-")[0]  # Or the newest.
        env, pool = gymnasium.make(name).unwrapped, native.make(task, "{}", [42])
        own, theirs = [], []
        for seed in range(LAYOUTS):
            pool.reset()
            state = pool.debug_states()[0]
            grid = np.reshape(state.grid, (state.width, state.height, 3))
            own.append([*_layout(grid, state.agent_pos), state.max_steps])
            with contextlib.redirect_stdout(None):
                env.reset(seed=seed)
            theirs.append([*_layout(env.grid.encode(), env.agent_pos), env.max_steps])
        own, theirs = np.array(own, float), np.array(theirs, float)
        print(
            f"{task} reachable {own[:, 0].mean():.0%} against {theirs[:, 0].mean():.0%},",
            f"p={alike(own, theirs):.2g}",
            *(np.mean(x, 0).round(1).tolist() for x in (own, theirs) if alike(own, theirs) < 1e-3),
            flush=True,
        )


if __name__ == "__main__":
    checks = {check.__name__: check for check in (one, smoke, play, states, minigrid)}
    checks[sys.argv[1]]("".join(sys.argv[2:]))
