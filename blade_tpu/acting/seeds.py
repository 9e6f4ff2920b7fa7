"""Separate randomness for each run, purpose, resume and environment."""

import enum

import numpy as np


class Purpose(enum.IntEnum):
    LEARNER = 0
    TRAINING = 1
    EVALUATION = 2
    POLICY = 3


def _words(seed: int, purpose: Purpose, step: int, ids: np.ndarray) -> np.ndarray:
    sequences = (np.random.SeedSequence(seed, spawn_key=(purpose, step, int(i))) for i in ids)
    return np.stack([sequence.generate_state(3) for sequence in sequences])


def keys(seed: int, purpose: Purpose, step: int, ids: np.ndarray) -> np.ndarray:
    """A raw JAX key for each id, [B, 2]. `step` is the update at which the episodes start."""
    return _words(seed, purpose, step, ids)[:, :2]


def env_seeds(seed: int, purpose: Purpose, step: int, ids: np.ndarray) -> list[int]:
    """An emulator seed for each id. Hashed, because `seed + id` would be shared between runs."""
    return [int(word >> 1) for word in _words(seed, purpose, step, ids)[:, 2]]


def learner_key(seed: int) -> np.ndarray:
    return keys(seed, Purpose.LEARNER, 0, np.zeros(1))[0]
