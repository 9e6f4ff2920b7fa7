"""`metrics.jsonl`, and the TensorBoard events that mirror it."""

import io
import json
import time
from collections.abc import Iterable, Sequence

import numpy as np
import orjson
from etils import epath
from tensorboard.compat.proto import event_pb2, summary_pb2
from tensorboard.summary.writer.record_writer import RecordWriter

from blade_tpu.errors import InputError
from blade_tpu.storage import files

Row = dict[str, float]

METRICS = "metrics.jsonl"
_EVENTS = "events.out.tfevents."


def read_rows(workdir: epath.Path) -> list[Row]:
    """Every whole row. A last line that a writer has not finished is left out."""
    path = workdir / METRICS
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    rows = []
    for number, line in enumerate(lines, start=1):
        try:
            rows.append(orjson.loads(line))  # A large sweep has a million rows.
        except ValueError:
            raise InputError(f"{path}, line {number}, is not JSON. Delete that line.") from None
    return rows


def read_columns(workdir: epath.Path, names: Sequence[str]) -> dict[str, np.ndarray]:
    """Some metrics as arrays, with NaN where a row lacks one."""
    rows = read_rows(workdir)
    return {name: np.array([row.get(name, np.nan) for row in rows], float) for name in names}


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
        rows = [row for row in read_rows(workdir) if row["learner_steps"] <= step]
        self._rows = files.GrowingFile(workdir / METRICS, _lines(rows))
        self._start = time.time() - (rows[-1]["seconds"] if rows else 0)
        for old in list(workdir.glob(_EVENTS + "*")):
            old.unlink()
        header = event_pb2.Event(wall_time=self._start, file_version="brain.Event:2")
        events = _records([header, *map(self._event, rows)])
        self._events = files.GrowingFile(workdir / f"{_EVENTS}{int(time.time())}.blade", events)

    def write(self, row: Row) -> None:
        self._rows.append(_lines([row]))
        self._events.append(_records([self._event(row)]))

    def _event(self, row: Row) -> event_pb2.Event:
        values = [summary_pb2.Summary.Value(tag=tag, simple_value=x) for tag, x in row.items()]
        return event_pb2.Event(
            wall_time=self._start + row["seconds"],
            step=int(row["frames"]),
            summary=summary_pb2.Summary(value=values),
        )
