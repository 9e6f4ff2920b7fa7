"""Finds the checkpoint that a user names: `latest`, `best` or a learner step."""

from etils import epath

from blade_tpu.errors import InputError, RunError
from blade_tpu.storage import checkpoints, run_folder

LATEST, BEST = "latest", "best"


def split(path: epath.Path) -> tuple[epath.Path, str]:
    """The run and the checkpoint's name, from RUN or RUN/checkpoints/NAME."""
    if path.parent.name == checkpoints.FOLDER and not run_folder.is_run(path):
        return path.parent.parent, path.name
    return path, LATEST


def step(workdir: epath.Path, name: str | int) -> int:
    """Reads no arrays."""
    steps = checkpoints.steps(workdir)
    if not steps:
        raise InputError(f"{workdir} has no checkpoint yet.")
    if name == LATEST:
        return steps[-1]
    if name == BEST:
        if best := checkpoints.best(workdir):
            return best.step
        raise InputError(
            f"{workdir} has no best checkpoint: none was evaluated in training (--eval_frames). "
            f"Use {LATEST}."
        )
    if str(name) not in map(str, steps):
        listed = ", ".join(map(str, steps if len(steps) < 12 else [*steps[:5], "...", *steps[-5:]]))
        raise InputError(
            f"{workdir} has no checkpoint {name!r}. Use {BEST}, {LATEST} or one of {listed}."
        )
    return int(name)


def read(workdir: epath.Path, name: str | int) -> checkpoints.Arrays:
    """Changes nothing. Only `latest` passes over a damaged checkpoint."""
    if name == LATEST and (newest := checkpoints.restore(workdir, set_aside=False)):
        return newest
    chosen = step(workdir, name)
    try:
        return checkpoints.read(workdir, chosen)
    except RunError:
        if step(workdir, name) == chosen:
            raise
        return read(workdir, name)  # A run that trains here has just replaced it.
