"""Turns whatever names a place into a number."""

import math
import zlib
from typing import Any

import numpy as np


def number(place: Any) -> int:
    """A hash of 31 bits. Floats count by the cell of side 1 that holds them."""
    return zlib.crc32(str(_cell(place)).encode()) >> 1


def _cell(place: Any) -> Any:
    if isinstance(place, np.ndarray | np.generic):
        return _cell(place.tolist())
    if isinstance(place, tuple | list):
        return [_cell(entry) for entry in place]
    return math.floor(place) if isinstance(place, float) and math.isfinite(place) else place
