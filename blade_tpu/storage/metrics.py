"""`metrics.jsonl`, and the TensorBoard events that mirror it."""

import io
import json
import re
import time
from collections.abc import Iterable, Sequence

import orjson
from etils import epath
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from blade_tpu.errors import InputError
from blade_tpu.storage import files

Row = dict[str, float]

METRICS = "metrics.jsonl"
_OUR_EVENTS = re.compile(rf"events\.out\.tfevents\.[0-9]+\.blade({re.escape(files.PARTIAL)})?")
_COUNTS = ("frames", "learner_steps", "seconds")
_NUMBERS = {int, float}


def _parse(line: bytes, counts: Sequence[str]) -> Row | None:
    try:
        row = orjson.loads(line)  # A large sweep has a million rows.
    except ValueError:
        return None
    is_row = (
        isinstance(row, dict)
        and _NUMBERS.issuperset(map(type, row.values()))
        and all(0 <= row.get(name, -1) < 2**63 for name in counts)
    )
    return row if is_row else None


def read_rows(workdir: epath.Path, counts: Sequence[str] = ("frames",)) -> list[Row]:
    """Every whole row, each with `counts`. A last line that is not finished is left out."""
    path = workdir / METRICS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, start=1):
        if (row := _parse(line, counts)) is None:
            raise InputError(
                f"{path}, line {number}, is not JSON that holds only numbers, with "
                f"{', '.join(counts)}. Delete that line."
            )
        rows.append(row)
    return rows


def rows_until(workdir: epath.Path, step: int) -> list[Row]:
    """The rows that a resume from update `step` keeps."""
    return [row for row in read_rows(workdir, _COUNTS) if row["learner_steps"] <= step]


def _event_files(workdir: epath.Path) -> list[epath.Path]:
    paths = workdir.iterdir() if workdir.exists() else []
    return [path for path in paths if _OUR_EVENTS.fullmatch(path.name) and not path.is_symlink()]


def has_rows(workdir: epath.Path) -> bool:
    """Without the metrics, the events may be the only record of them."""
    path = workdir / METRICS
    return bool(path.read_bytes() if path.exists() else _event_files(workdir))


def _lines(rows: Iterable[Row]) -> bytes:
    return "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows).encode()


def _records(events: Iterable[event_pb2.Event]) -> bytes:
    buffer = io.BytesIO()
    for event in events:
        RecordWriter(buffer).write(event.SerializeToString())
    return buffer.getvalue()


class MetricsLog:
    def __init__(self, workdir: epath.Path, step: int) -> None:
        """Goes on from update `step`. Later rows describe updates that were lost, and go."""
        rows = rows_until(workdir, step)
        self._rows = files.GrowingFile(workdir / METRICS, _lines(rows))
        self._start = time.time() - (rows[-1]["seconds"] if rows else 0)
        for old in _event_files(workdir):
            old.unlink()
        header = event_pb2.Event(wall_time=self._start, file_version="brain.Event:2")
        events = _records([header, *map(self._event, rows)])
        name = f"events.out.tfevents.{int(time.time())}.blade"
        self._events = files.GrowingFile(workdir / name, events)

    def write(self, *rows: Row) -> None:
        self._rows.append(_lines(rows))
        self._events.append(_records(map(self._event, rows)))

    def _event(self, row: Row) -> event_pb2.Event:
        values = [summary_pb2.Summary.Value(tag=tag, simple_value=x) for tag, x in row.items()]
        return event_pb2.Event(
            wall_time=self._start + row["seconds"],
            step=int(row["frames"]),
            summary=summary_pb2.Summary(value=values),
        )
