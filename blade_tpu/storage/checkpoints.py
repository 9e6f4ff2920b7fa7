"""Orbax checkpoints, with the checks that Orbax leaves out.

A checkpoint is a flat dict of unreplicated arrays and their SHA-256, so it restores on any
devices, and damage is noticed.
"""

import hashlib
import itertools
from collections.abc import Mapping

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath

from blade_tpu.errors import RunError
from blade_tpu.log import log
from blade_tpu.storage import files, migrations, run_folder
from blade_tpu.types import Tree

Arrays = Mapping[str, np.ndarray]

FOLDER = "checkpoints"
DAMAGED = "damaged_checkpoints"
_DIGEST = "sha256"
_COMMIT_MARK = "commit_success.txt"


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


def _digest(arrays: Arrays) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _checkpointer() -> ocp.Checkpointer:
    me = jax.process_index()  # Only one host touches the files, so Orbax must not wait for others.
    alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone, use_compression=False)
    return ocp.Checkpointer(handler, multiprocessing_options=alone)


def _entries(workdir: epath.Path) -> list[epath.Path]:
    return list((workdir / FOLDER).iterdir()) if (workdir / FOLDER).exists() else []


def _newest_first(workdir: epath.Path) -> list[epath.Path]:
    """Finished checkpoints. Orbax renames a local one when done, and marks one in a bucket."""
    numbered = (path for path in _entries(workdir) if path.name.isdigit())
    done = (p for p in numbered if not files.is_remote(p) or (p / _COMMIT_MARK).exists())
    return sorted(done, key=lambda path: -int(path.name))


def remove_unfinished(workdir: epath.Path) -> None:
    for path in set(_entries(workdir)) - set(_newest_first(workdir)):
        if path.name.split(".")[0].isdigit() and path.is_dir():
            path.rmtree()


def save(workdir: epath.Path, step: int, arrays: Arrays, keep: int) -> None:
    """Older checkpoints are removed only after the new one is complete."""
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise RunError(f"{name} is not finite after update {step}, so it was not saved.")
    path = workdir / FOLDER / str(step)
    try:
        with _checkpointer() as checkpointer:
            checkpointer.save(path, {**arrays, _DIGEST: _digest(arrays)})
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
        remove_unfinished(workdir)
        cause = str(error).split(" [")[0]
        raise RunError(f"Could not save {path}: {cause}. Older checkpoints are kept.") from error
    for old in _newest_first(workdir)[keep:]:
        old.rmtree()


def _read(path: epath.Path) -> Arrays:
    with _checkpointer() as checkpointer:
        arrays = {name: np.asarray(leaf) for name, leaf in checkpointer.restore(path).items()}
    if not np.array_equal(arrays.pop(_DIGEST), _digest(arrays)):
        raise ValueError("its checksum does not match")
    return arrays


def restore(workdir: epath.Path, set_aside: bool) -> Arrays | None:
    """Returns the newest sound checkpoint, or None if the run has never saved one.

    Args:
        workdir: The run's folder.
        set_aside: Whether to move newer, damaged checkpoints out of the way.
    """
    paths = _newest_first(workdir)
    for index, path in enumerate(paths):
        try:
            arrays = _read(path)
        except Exception as error:  # Damage surfaces as nearly any error of Orbax or TensorStore.
            log.warning("Checkpoint %s is damaged: %.120s", path, error)
            continue
        for damaged in paths[:index] if set_aside else []:
            _set_aside(workdir, damaged)
        if index:
            log.warning("Using checkpoint %s instead.", path)
        return migrations.current(arrays)
    if paths or run_folder.read_progress(workdir):
        raise RunError(
            f"{workdir} has no sound checkpoint: they are all damaged or gone. Nothing was "
            "changed. Restore a copy, or use a new --workdir."
        )
    return None


def _set_aside(workdir: epath.Path, path: epath.Path) -> None:
    (workdir / DAMAGED).mkdir(exist_ok=True)
    names = (workdir / DAMAGED / f"{path.name}-{count}" for count in itertools.count(1))
    target = next(name for name in names if not name.exists())
    path.rename(target)
    log.warning("Set the damaged checkpoint aside as %s.", target)
