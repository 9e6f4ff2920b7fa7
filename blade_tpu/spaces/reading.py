"""Decides what each part of a Gymnasium space is, and converts batches of it.

Conversions use only methods that NumPy's and JAX's arrays share.
"""

import dataclasses
import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from blade_tpu.errors import InputError, suggestion
from blade_tpu.spaces.observations import GRID, IMAGE, VECTOR, Part, joined

Path = tuple[Any, ...]

CHANNELS_FIRST, IGNORED = "_channels_first", "ignored"
KINDS = (IMAGE, IMAGE + CHANNELS_FIRST, GRID, GRID + CHANNELS_FIRST, VECTOR, IGNORED)
MOST_CODES = 16
_SMALLEST_IMAGE, _LARGEST_GRID = 16, 64
_LONGEST_VECTOR = 2**20
_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)


def leaves(space: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, child in children:
            yield from leaves(child, (*path, key))
    else:
        yield path, space


def pick(observation: Any, path: Path) -> Any:
    return functools.reduce(operator.getitem, path, observation)


def _name(path: Path) -> str:
    return ".".join(map(str, path))


def _bounds(space: Any, seen: np.ndarray) -> tuple[float, float]:
    """The declared ones, or else those of random play."""
    low, high = (0, 1) if isinstance(space, spaces.MultiBinary) else (space.low, space.high)
    low, high = float(np.min(low)), float(np.max(high))
    return (low, high) if 0 < high - low < 2**16 else (float(seen.min()), float(seen.max()) + 1e-6)


def _guess(space: Any, seen: np.ndarray) -> str:
    if not isinstance(space, _NUMERIC):
        return IGNORED
    shape = space.shape or ()
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(shape) not in (2, 3, 4):
        return VECTOR
    first = (
        len(shape) == 3 and shape[0] != shape[1] and (shape[1] == shape[2] or shape[0] < shape[2])
    )
    sides, order = (shape[1:3] if first or len(shape) == 4 else shape[:2]), CHANNELS_FIRST * first
    low, high = _bounds(space, seen)
    # MiniGrid declares bytes, and uses 0 to 10. A blank first screen is no evidence of codes.
    has_few_values = high - low < MOST_CODES or (low == 0 and 0 < seen.max() < MOST_CODES)
    if seen.dtype.kind in "iub" and has_few_values and max(sides) <= _LARGEST_GRID:
        return GRID + order
    return IMAGE + order if min(sides) >= _SMALLEST_IMAGE or seen.dtype == np.uint8 else VECTOR


def overrides(text: str, names: Sequence[str]) -> dict[str, str]:
    """Reads `KIND`, or `NAME=KIND,NAME=KIND`."""
    kinds = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, _, kind = (word.strip() for word in item.rpartition("="))
        if kind not in KINDS:
            raise InputError(
                f"--read_as: {kind!r} is not one of {', '.join(KINDS)}.{suggestion(kind, KINDS)}"
            )
        if name not in names:
            parts = f"the parts {', '.join(names)}" if any(names) else "one part, without a name"
            raise InputError(f"--read_as={item}: this observation has {parts}.")
        kinds[name] = kind
    return kinds


class Reader:
    """Reads the observations of one space.

    Attributes:
        parts: Those that the agent is given.
        paths: Where each is in the environment's observation.
        left_out: The names of the others.
        read_as: The value of `--read_as` that spells out every decision.
    """

    def __init__(self, space: Any, seen: Any, read_as: str, longest_side: int) -> None:
        """`seen(path)` gives a part's values under random play, [N, ...]."""
        found = {_name(path): (path, leaf) for path, leaf in leaves(space)}
        kinds, parts, self.paths, self.left_out = overrides(read_as, list(found)), [], [], []
        for name, (path, leaf) in found.items():
            values = np.asarray(seen(path), leaf.dtype) if isinstance(leaf, _NUMERIC) else None
            kind = kinds.setdefault(name, _guess(leaf, values))  # type: ignore[arg-type]
            if kind == IGNORED:
                self.left_out.append(name)
            elif values is None:
                raise InputError(f"--read_as: {name} is {leaf}, which can only be {IGNORED}.")
            else:
                part = _part(name, leaf, kind, values, longest_side)
                parts.append(dataclasses.replace(part, own_shape=values.shape[1:]))
                self.paths.append(path)
        if not parts:
            raise InputError(f"The observations {space} hold no image, grid or vector to read.")
        self.parts = tuple(parts)
        self.read_as = ",".join(f"{name}={kinds[name]}".removeprefix("=") for name in found)

    def convert(self, arrays: Sequence[Any]) -> Any:
        """The observation, from the environment's arrays [B, ...] at each of `paths`."""
        pairs = zip(self.parts, arrays, strict=True)
        return joined(self.parts, [part.read(x) for part, x in pairs])  # type: ignore[misc]


def _part(name: str, space: Any, kind: str, seen: np.ndarray, longest_side: int) -> Part:
    is_discrete = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    if kind == VECTOR:
        counts = np.ravel(getattr(space, "nvec", getattr(space, "n", 1))) if is_discrete else ()
        size = int(np.sum(counts)) if is_discrete else math.prod(space.shape)
        if size > _LONGEST_VECTOR:
            raise InputError(f"{name or 'The observation'} is over {_LONGEST_VECTOR:,} numbers.")
        read = _one_hot(counts, np.ravel(space.start)) if is_discrete else _flat
        return Part(VECTOR, (size,), name=name, is_one_hot=is_discrete, read=read)
    first = kind.endswith(CHANNELS_FIRST)
    if is_discrete or seen.ndim not in ((4,) if first else (3, 4, 5)):
        raise InputError(f"--read_as: {name or 'the observation'} is {space}, and no {kind}.")
    low, high = _bounds(space, seen)
    if kind.startswith(GRID):
        is_declared = high - low < MOST_CODES
        low, codes = (int(low), int(high - low) + 1) if is_declared else (0, MOST_CODES)
        dtype = np.uint8 if is_declared or seen.dtype == np.uint8 else np.float32
        read = functools.partial(_planes, first, 1, low, dtype)
        cells = read(seen)
        used = np.full(cells.shape[-1], codes) if is_declared else cells.max((0, 1, 2)) + 1.0
        valid = tuple(int(count) for count in np.maximum(used, 2))
        return Part(GRID, cells.shape[1:], dtype, name, codes=codes, valid_codes=valid, read=read)
    dtype = np.uint8 if seen.dtype == np.uint8 else np.float32
    sides = _planes(first, 1, 0, dtype, seen[:1]).shape[1:3]
    factor = min(math.ceil(max(sides) / longest_side), min(sides))
    read = functools.partial(_planes, first, factor, 0, dtype)
    return Part(IMAGE, read(seen[:1]).shape[1:], dtype, name, low, high, read=read)


def _flat(x: Any) -> Any:
    return x.reshape(len(x), -1).astype(np.float32)


def _one_hot(counts: Any, starts: Any) -> Any:
    columns = np.repeat(np.arange(len(counts)), counts)
    values = np.concatenate([np.arange(n) + start for n, start in zip(counts, starts, strict=True)])
    return lambda x: (x.reshape(len(x), -1)[:, columns] == values).astype(np.float32)


def _planes(channels_first: bool, factor: int, offset: int, dtype: Any, x: Any) -> Any:
    """Puts channels and stacked frames last, and averages blocks of `factor` x `factor`."""
    if channels_first or x.ndim == 5:
        x = x.transpose(0, 2, 3, 1, *range(4, x.ndim))
    x = x.reshape(*x.shape[:3], -1)
    if factor > 1:  # Sums of slices are several times faster than a mean over two axes.
        height, width = (side // factor * factor for side in x.shape[1:3])
        rows = sum(x[:, i:height:factor].astype(np.float32) for i in range(factor))
        x = sum(rows[:, :, i:width:factor] for i in range(factor)) / factor**2  # type: ignore[index]
    return (x - offset if offset else x).astype(dtype)
