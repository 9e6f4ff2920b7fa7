"""Makes EnvPool's pools, so that what goes wrong in native code becomes one line."""

import ctypes
import functools
import json
import os
import pathlib
import shlex
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from blade_tpu.config.settings import Values
from blade_tpu.devices import cores
from blade_tpu.envs.pools import traits
from blade_tpu.errors import InputError, suggestion

# fmt: off
_SET_BY_THE_RUN = {
    "num_envs", "batch_size", "num_threads", "max_num_players", "seed", "env_seed",
    "max_episode_steps", "gym_reset_return_info", "vzd_path",
}
# fmt: on
_PIXEL_OPTIONS = {"from_pixels", "render_width", "render_height", "render_camera_id"}
_RANDOM_STEPS = 64
# Ctrl-C must not reach Doom, whose death would abort us before we save. It dies when we do.
_DETACHED = "setsid setpriv --pdeathsig KILL " * (sys.platform == "linux")
_TRIAL = f"import sys, {__name__} as native; native.trial(*sys.argv[1:])"


def first_line(error: object) -> str:
    line = str(error).strip().partition("\n")[0].rstrip(".")
    return f"{line}." + " Install the Debian packages libegl1 and libgl1-mesa-dri." * (
        "EGL" in line
    )


def defaults(task: str) -> Values:
    """Every option of a task."""
    import envpool

    try:
        return dict(envpool.make_spec(task).config._asdict())
    except ImportError:
        if not (package := traits.of(task).needs):
            raise
        raise InputError(f"--env={task} needs the Debian package {package}.") from None


@functools.cache
def _doom_launcher(program: str) -> tuple[str, Any]:
    """Doom writes files where it starts, so it starts in a folder that goes when we exit."""
    folder = tempfile.TemporaryDirectory(prefix="blade_doom_", ignore_cleanup_errors=True)
    script = pathlib.Path(folder.name, "vizdoom")
    command = f'{_DETACHED}{shlex.quote(program)} "$@"'
    script.write_text(f"#!/bin/sh\ncd {shlex.quote(folder.name)} && exec {command}\n")
    script.chmod(0o700)
    return str(script), folder


def make(task: str, env_kwargs: str, seeds: Sequence[int], **options: Any) -> Any:
    import envpool

    options |= traits.of(task).options | json.loads(env_kwargs)
    if program := defaults(task).get("vzd_path"):
        options["vzd_path"] = _doom_launcher(program)[0]
    if traits.families()[task].startswith("mujoco"):
        # Otherwise MuJoCo draws through the system's EGL, finds no context, and ends the process.
        for library in pathlib.Path(f"{envpool.__path__[0]}.libs").glob("libEGL*"):
            ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)
    threads = min(len(seeds), len(cores()))
    try:
        pool = envpool.make_gymnasium(
            task, num_envs=len(seeds), num_threads=threads, seed=list(seeds), **options
        )
    except RuntimeError as error:
        raise InputError(f"--env={task} cannot start: {first_line(error)}") from None
    with warnings.catch_warnings(action="ignore"):  # About its own bounds. It keeps the spaces.
        _ = pool.observation_space, pool.action_space
    return pool


def random_play(pool: Any) -> list[tuple[Any, ...]]:
    """What a pool of one returns from a reset and some steps."""
    space = pool.action_space
    space.seed(0)
    return [pool.reset(), *(pool.step(np.array([space.sample()])) for _ in range(_RANDOM_STEPS))]


def trial(task: str, env_kwargs: str) -> None:
    try:
        random_play(make(task, env_kwargs, [0]))
    except TypeError:
        sys.exit("a value has the wrong type")
    except Exception as error:
        sys.exit(str(error).partition("\n")[0])


def check_arguments(task: str, env_kwargs: str) -> None:
    """A bad value can crash native code, so another process tries them first."""
    fixed = _SET_BY_THE_RUN | traits.of(task).options.keys()
    names, arguments = defaults(task).keys() - fixed, json.loads(env_kwargs)
    for name in sorted(arguments.keys() - names - _PIXEL_OPTIONS):
        if name in fixed:
            hint = " Use --episode_steps." * (name == "max_episode_steps")
            raise InputError(f"--env_kwargs: {name} cannot be changed for {task}.{hint}")
        raise InputError(f"--env_kwargs: {task} has no option {name}.{suggestion(name, names)}")
    if not arguments:
        return
    result = subprocess.run(
        [sys.executable, "-c", _TRIAL, task, env_kwargs],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if result.returncode:
        cause = result.stderr.strip().rpartition("\n")[2] or "it crashed"
        raise InputError(f"--env_kwargs: {task} fails with {env_kwargs}: {first_line(cause)}")
