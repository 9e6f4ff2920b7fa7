"""The files of evaluations. One that a user asks for never replaces a different one."""

import itertools
import urllib.parse
from typing import Any

from etils import epath

from blade_tpu.config.settings import as_text
from blade_tpu.storage import files

Evaluation = dict[str, Any]

FOLDER = "evaluations"
NEWEST = "evaluation.json"
_LONGEST_NAME = 200


def write_from_training(workdir: epath.Path, evaluation: Evaluation) -> None:
    """An earlier file for these frames scored updates that a kill has lost."""
    (workdir / FOLDER).mkdir(exist_ok=True)
    files.write_json(workdir / FOLDER / f"{evaluation['frames']}.json", evaluation)


def _keep(workdir: epath.Path, stem: str, content: bytes) -> epath.Path:
    """Takes the first name that is free, or that holds this content already."""
    (workdir / FOLDER).mkdir(exist_ok=True)
    stems = itertools.chain([stem], (f"{stem}-{count}" for count in itertools.count(2)))
    paths = (workdir / FOLDER / f"{name}.json" for name in stems)
    path = next(path for path in paths if not path.exists() or path.read_bytes() == content)
    files.write_whole(path, content)
    return path


def add(workdir: epath.Path, evaluation: Evaluation) -> epath.Path:
    """Under a name that gives its conditions."""
    words = [
        str(evaluation["frames"]),
        evaluation["noise"],
        *(f"{name}={as_text(value)}" for name, value in evaluation["noise_settings"].items()),
        f"seed{evaluation['seed']}",
        f"episodes{len(evaluation['scores'])}",
    ]
    stem = urllib.parse.quote("-".join(words), safe="=,")[:_LONGEST_NAME]
    return _keep(workdir, stem, files.as_json(evaluation))


def write_newest(workdir: epath.Path, evaluation: Evaluation) -> epath.Path:
    path, content = workdir / NEWEST, files.as_json(evaluation)
    if path.exists() and (earlier := path.read_bytes()) != content:
        _keep(workdir, "earlier", earlier)
    files.write_whole(path, content)
    return path
