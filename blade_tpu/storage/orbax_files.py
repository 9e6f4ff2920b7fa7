"""Turns arrays into the files of an Orbax checkpoint and back, with a SHA-256 that shows damage.

Orbax sees only a temporary folder. It would read a run's path as a pattern, reach a bucket with
clients of its own, and report an outage as it reports damage.
"""

import hashlib
import pathlib
import re
import tempfile
from collections.abc import Mapping
from typing import NamedTuple

import jax
import numpy as np
import orbax.checkpoint as ocp
import orjson
from etils import epath

from blade_tpu.storage import files

COMMIT_MARK = "commit_success.txt"
_HEADER = "_CHECKPOINT_METADATA"
_DIGEST = "sha256"
_NAMES = re.compile(
    rf"{_HEADER}|{COMMIT_MARK}|_METADATA|_sharding|array_metadatas/process_\d+"
    r"|(ocdbt\.process_\d+/)?(manifest\.ocdbt|d/[0-9a-f]{32})(\.__lock)?"
)
# TensorStore raises ValueError for everything, and Python a RuntimeError when out of threads.
_MACHINE_TROUBLE = re.compile(
    r"RESOURCE_EXHAUSTED|PERMISSION_DENIED|UNAVAILABLE|os_error_code='(?!ENOENT)|start new thread"
)


class Damage(Exception):
    """A checkpoint's files were read, and are wrong."""


class Label(NamedTuple):
    """What a checkpoint's header says. It is written with the arrays, so it describes no others.

    Attributes:
        step: That it was saved as.
        score: The mean of its evaluation in training, if it had one.
        permanent: Whether it is never pruned.
    """

    step: int
    score: float | None = None
    permanent: bool = False


def _digest(arrays: Mapping[str, np.ndarray]) -> np.ndarray:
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


def _scratch() -> tempfile.TemporaryDirectory[str]:
    is_plain = re.fullmatch(r"[\w/. -]+", tempfile.gettempdir())  # TMPDIR is a user's name too.
    return tempfile.TemporaryDirectory(prefix="blade-", dir=None if is_plain else "/tmp")


def _first_line(error: BaseException) -> str:
    return str(error).split(" [")[0].partition("\n")[0] or type(error).__name__


def _is_machine_trouble(error: BaseException | None) -> bool:
    return error is not None and (
        (isinstance(error, OSError | MemoryError) and not isinstance(error, FileNotFoundError))
        or bool(_MACHINE_TROUBLE.search(str(error)))
        or _is_machine_trouble(error.__cause__ or error.__context__)
    )


def names_in(path: epath.Path) -> list[str]:
    """Orbax's files in a folder, with the header first and the commit mark last."""
    names = filter(_NAMES.fullmatch, files.names_below(path))
    return sorted(names, key=lambda name: (name == COMMIT_MARK, name != _HEADER))


def label(path: epath.Path) -> Label | None:
    try:
        stated = orjson.loads((path / _HEADER).read_bytes())["custom_metadata"]
        step, score = int(stated["step"]), stated.get("score")
        return Label(step, None if score is None else float(score), bool(stated.get("permanent")))
    except (FileNotFoundError, ValueError, LookupError, TypeError):
        return None


def stated_step(path: epath.Path) -> int | None:
    return stated.step if (stated := label(path)) else None


def encode(arrays: Mapping[str, np.ndarray], stated: Label) -> dict[str, bytes]:
    """Each file's content, in the order of `names_in`."""
    with _scratch() as scratch, _checkpointer() as checkpointer:
        path = pathlib.Path(scratch, "checkpoint")
        try:
            tree = {**arrays, _DIGEST: _digest(arrays)}
            checkpointer.save(path, tree, custom_metadata=stated._asdict())
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise OSError(f"{_first_line(error)}, in the temporary folder {scratch}") from error
        return {name: (path / name).read_bytes() for name in names_in(path)}


def read(path: epath.Path) -> dict[str, np.ndarray]:
    """Raises Damage only for the files' content. Any other trouble is an OSError or a RunError."""
    with _scratch() as scratch, _checkpointer() as checkpointer:
        copy = pathlib.Path(scratch)
        for name in names_in(path):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            content = (path / name).read_bytes()  # So a failing disk is never Orbax's to report.
            if files.is_remote(path):
                (copy / name).write_bytes(content)
            else:
                (copy / name).symlink_to(path / name)  # A full disk can still be read.
        if not (copy / COMMIT_MARK).exists():
            (copy / COMMIT_MARK).touch()  # The checksum says more than the mark.
        try:
            arrays = {name: np.asarray(leaf) for name, leaf in checkpointer.restore(copy).items()}
        except Exception as error:  # Damage surfaces as nearly any error of Orbax or TensorStore.
            kind = OSError if _is_machine_trouble(error) else Damage
            raise kind(_first_line(error)) from error
    if not np.array_equal(arrays.pop(_DIGEST, []), _digest(arrays)):
        raise Damage("its checksum does not match")
    return arrays
