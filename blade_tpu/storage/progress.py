"""`progress.json`: a summary of the newest checkpoint, or a note that there is none yet."""

from typing import Any

import orjson
from etils import epath

from blade_tpu.storage import files

Progress = dict[str, Any]

PROGRESS = "progress.json"
_NOTHING_SAVED = {"learner_steps": 0, "frames": 0}
_TOTALS = ("visits", "reward_by_place", "first_visit")


def exists(workdir: epath.Path) -> bool:
    return (workdir / PROGRESS).exists()


def write(workdir: epath.Path, progress: Progress) -> None:
    files.write_json(workdir / PROGRESS, progress if progress["frames"] else _NOTHING_SAVED)


def read(workdir: epath.Path) -> Progress | None:
    """None before the first checkpoint. A damaged file claims nothing, and a resume replaces it."""
    if not exists(workdir):
        return None
    try:
        progress = orjson.loads((workdir / PROGRESS).read_bytes())
    except orjson.JSONDecodeError:
        progress = None
    if progress == _NOTHING_SAVED:
        return None
    return progress if _is_sound(progress) else {"frames": 0}


def _is_sound(progress: Any) -> bool:
    if not isinstance(progress, dict):
        return False
    counts = progress.get("frames"), progress.get("learner_steps", 0)
    totals = [progress.get(name, []) for name in _TOTALS]
    return (
        all(type(count) is int and count >= 0 for count in counts)
        and all(type(total) is list and {*map(type, total)} <= {int, float} for total in totals)
        and len(totals[0]) == len(totals[1])
    )
