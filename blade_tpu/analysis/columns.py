"""Reads `metrics.jsonl` into arrays."""

import io
import itertools
from collections.abc import Sequence

import numpy as np
import orjson
from etils import epath

from blade_tpu.storage import metrics


def names(folder: epath.Path) -> list[str]:
    """Every metric that the run has logged."""
    return list(dict.fromkeys(itertools.chain(*metrics.read_rows(folder))))


def read(folder: epath.Path, wanted: Sequence[str]) -> dict[str, np.ndarray]:
    """Those of the metrics that the run has logged, with NaN where a row lacks one.

    A large sweep has a million rows, and holding each only while it is read halves the time.
    """
    path = folder / metrics.METRICS
    content = path.read_bytes() if path.exists() else b""
    values: list[float] = []
    missing = itertools.repeat(np.nan)
    try:
        for line in io.BytesIO(content):
            if not line.endswith(b"\n"):  # It is still being written.
                break
            row = orjson.loads(line)
            sum(row.values())  # Raises unless all are numbers.
            if not 0 <= row["frames"] < 2**63:
                raise ValueError(row)
            values += map(row.get, wanted, missing)
    except (ValueError, TypeError, KeyError, AttributeError):
        metrics.read_rows(folder)  # Names the damaged line.
        raise
    table = np.array(values, float).reshape(-1, len(wanted)).T
    return {name: x.copy() for name, x in zip(wanted, table, strict=True) if not np.isnan(x).all()}
