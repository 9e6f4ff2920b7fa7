"""Brings the arrays of an older format up to date.

A resumed folder holds checkpoints of several formats, so each is known by its arrays' names.
"""

from collections.abc import Mapping

import numpy as np

_REGRESSION = "learner.explorer.regression"


def current(arrays: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
    """Format 1 had one covariance for damping. Two equal halves give the same rewards."""
    whole = arrays.get(f"{_REGRESSION}.covariance")
    if whole is None:
        return arrays
    return {f"{_REGRESSION}.halves": np.stack([whole / 2, whole / 2]), **arrays}
