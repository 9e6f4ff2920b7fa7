"""Saves, prunes and restores a run's checkpoints, and leaves all else in their folder alone.

A checkpoint is a flat dict of unreplicated arrays, so it restores on any devices.
"""

import contextlib
import itertools
import re
from collections.abc import Iterable, Mapping

import jax
import numpy as np
from etils import epath

from blade_tpu.errors import RunError
from blade_tpu.log import log
from blade_tpu.storage import evaluations, files, metrics, migrations, orbax_files, progress
from blade_tpu.storage.orbax_files import Label
from blade_tpu.types import Tree

Arrays = Mapping[str, np.ndarray]

FOLDER = "checkpoints"
DAMAGED = "damaged_checkpoints"
_STEP = "0|[1-9][0-9]*"
_UNFINISHED = ".orbax-checkpoint-tmp"


class _Copy(Exception):
    """A checkpoint under another step's number, which only a user can have put there."""


def _name(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".").replace("/", ".")


def flatten(tree: Tree) -> Arrays:
    leaves = {_name(path): np.asarray(leaf) for path, leaf in jax.tree.leaves_with_path(tree)}
    return {name: leaf for name, leaf in leaves.items() if leaf.size}  # Orbax refuses empty ones.


def unflatten(template: Tree, arrays: Arrays) -> Tree:
    """Fills a tree of shapes and dtypes with the arrays of the same names."""

    def fill(path: jax.tree_util.KeyPath, wanted: jax.ShapeDtypeStruct) -> np.ndarray:
        found = arrays.get(_name(path)) if wanted.size else np.zeros(wanted.shape, wanted.dtype)
        if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise RunError(
                f"The checkpoint does not fit this method's code: it has no {_name(path)} of "
                f"shape {wanted.shape} and type {wanted.dtype}."
            )
        return found

    return jax.tree.map_with_path(fill, template)


def step_of(arrays: Arrays) -> int:
    return int(arrays["learner.step"])


def _numbered(workdir: epath.Path, suffix: str = "") -> list[epath.Path]:
    """The folders whose name is a step and `suffix`, newest first."""
    entries = (workdir / FOLDER).iterdir() if (workdir / FOLDER).exists() else []
    named = (path for path in entries if re.fullmatch(f"({_STEP}){re.escape(suffix)}", path.name))
    return sorted((path for path in named if path.is_dir()), key=_step, reverse=True)


def _step(path: epath.Path) -> int:
    return int(path.name.removesuffix(_UNFINISHED))


def _is_unfinished_upload(path: epath.Path, saved: progress.Progress | None) -> bool:
    """The commit mark is uploaded last. A step that was reported saved has only lost it."""
    return (
        files.is_remote(path)
        and _step(path) > (saved or {}).get("learner_steps", -1)
        and not (path / orbax_files.COMMIT_MARK).exists()
    )


def _read(path: epath.Path) -> Arrays:
    step = orbax_files.stated_step(path)
    if step in (None, _step(path)):
        arrays = orbax_files.read(path)
        step = int(arrays.get("learner.step", _step(path))) if step is None else step
        if step == _step(path):
            return arrays
    raise _Copy(f"it is a copy of checkpoint {step}")


def _label_if_ours(path: epath.Path) -> Label | None:
    if path.is_symlink():
        return None
    if label := orbax_files.label(path):
        return label if label.step == _step(path) else None
    try:
        _read(path)  # Without a stated step, only the arrays tell.
    except (_Copy, orbax_files.Damage):
        return None
    return Label(_step(path))


def _best(labels: Iterable[Label | None]) -> Label | None:
    """The newest of those with the highest score."""
    scored = (label for label in labels if label and label.score is not None)
    return max(scored, key=lambda label: (label.score, label.step), default=None)


def path_of(workdir: epath.Path, step: int) -> epath.Path:
    return workdir / FOLDER / str(step)


def steps(workdir: epath.Path) -> list[int]:
    """Of the checkpoints that were written to their end, oldest first."""
    saved = progress.read(workdir)
    return sorted(_step(x) for x in _numbered(workdir) if not _is_unfinished_upload(x, saved))


def best(workdir: epath.Path) -> Label | None:
    labels = {step: orbax_files.label(path_of(workdir, step)) for step in steps(workdir)}
    return _best(label for step, label in labels.items() if label and label.step == step)


def read(workdir: epath.Path, step: int) -> Arrays:
    path = path_of(workdir, step)
    try:
        return migrations.current(_read(path))
    except (_Copy, orbax_files.Damage, OSError) as reason:
        raise RunError(f"Could not open {path}: {reason!s:.120}. Choose another.") from reason


def _remove(path: epath.Path) -> None:
    """The file that states the step goes last, so that a kill leaves the rest known as ours."""
    files.remove(path, reversed(orbax_files.names_in(path)))


def _move_to_free_name(path: epath.Path, stem: epath.Path) -> epath.Path:
    names = (stem.with_name(f"{stem.name}-{count}") for count in itertools.count(1))
    target = next(name for name in names if not files.is_taken(name))
    files.move(path, target)
    return target


def remove_unfinished(workdir: epath.Path) -> None:
    saved = progress.read(workdir)
    uploads = [path for path in _numbered(workdir) if _is_unfinished_upload(path, saved)]
    for path in uploads + _numbered(workdir, _UNFINISHED):
        if not path.is_symlink() and orbax_files.stated_step(path) in (None, _step(path)):
            _remove(path)


def _publish(path: epath.Path, contents: Mapping[str, bytes]) -> None:
    if files.is_taken(path):
        moved = _move_to_free_name(path, path.with_name(f"{path.name}.moved"))
        log.warning("%s was in the way of a checkpoint, and is now %s.", path, moved.name)
    if files.is_remote(path):
        files.write_all(path, contents)
        return
    unfinished = path.with_name(path.name + _UNFINISHED)
    try:
        files.write_all(unfinished, contents)
    except OSError:
        with contextlib.suppress(OSError):
            _remove(unfinished)  # Gives a full disk its space back.
        raise
    unfinished.rename(path)


def save(workdir: epath.Path, label: Label, arrays: Arrays, keep: int) -> None:
    """Once it is read back, only the newest `keep`, the best and the permanent ones stay."""
    step = label.step
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"{name} is not finite after update {step}, so it was not saved.")
    path = path_of(workdir, step)
    try:
        _publish(path, orbax_files.encode(arrays, label))
        _read(path)
    except (OSError, orbax_files.Damage) as error:
        raise RunError(f"Could not save {path}: {error}. Older checkpoints are kept.") from error
    older = [x for old in _numbered(workdir) if _step(old) < step and (x := _label_if_ours(old))]
    highest = _best([label, *older])
    for old in older[keep - 1 :]:
        if old != highest and not old.permanent:
            _remove(path_of(workdir, old.step))


def has_saved(workdir: epath.Path) -> bool:
    return bool(progress.read(workdir) or _numbered(workdir))


def restore(workdir: epath.Path, set_aside: bool) -> Arrays | None:
    """Returns the newest sound checkpoint, or None if the run has never saved one.

    Args:
        workdir: The run's folder.
        set_aside: Whether to move newer, damaged checkpoints out of the way.
    """
    try:
        return _restore(workdir, set_aside)
    except OSError as error:
        raise RunError(f"Could not open the checkpoints of {workdir}: {error}.") from error


def _restore(workdir: epath.Path, set_aside: bool) -> Arrays | None:
    saved, listed = progress.read(workdir), _numbered(workdir)
    paths, damaged = [path for path in listed if not _is_unfinished_upload(path, saved)], []
    for path in paths:
        try:
            arrays = _read(path)
        except _Copy as reason:
            log.warning("Passing over %s: %s.", path, reason)
            continue
        except (orbax_files.Damage, FileNotFoundError) as reason:
            if _numbered(workdir) != listed:  # A run that trains here is pruning it.
                return _restore(workdir, set_aside)
            if isinstance(reason, FileNotFoundError):
                raise
            if orbax_files.names_in(path):
                log.warning("Checkpoint %s is damaged: %.120s", path, reason)
                damaged.append(path)
            continue
        for bad in damaged if set_aside else []:
            target = _move_to_free_name(bad, workdir / DAMAGED / bad.name)
            log.warning("Set the damaged checkpoint aside as %s.", target)
        if damaged or _step(path) < (saved or {}).get("learner_steps", 0):
            log.warning("Using checkpoint %s instead of a newer one.", path)
        return migrations.current(arrays)
    if damaged or saved or _has_results_of_unknown_origin(workdir):
        raise RunError(
            f"{workdir} has no sound checkpoint: they are all damaged or gone. Nothing was "
            "changed. Restore a copy, or use a new --workdir."
        )
    return None


def _has_results_of_unknown_origin(workdir: epath.Path) -> bool:
    """A run says that it has saved nothing before it writes any result."""
    return not progress.exists(workdir) and (
        metrics.has_rows(workdir)
        or any((workdir / name).exists() for name in (evaluations.FOLDER, DAMAGED))
        or bool(_numbered(workdir))
    )
