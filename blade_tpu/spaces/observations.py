"""The parts of an observation. One part is an array, and several are a dict of arrays by name."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from blade_tpu.errors import InputError

IMAGE, GRID, VECTOR = "image", "grid", "vector"


@dataclasses.dataclass(frozen=True)
class Part:
    """One array, as the agent is given it.

    Attributes:
        kind: An image or a grid of codes, [H, W, C], or a vector, [F].
        shape: Of one.
        dtype: `uint8` or `float32`.
        name: Its key, among several.
        low: An image's darkest value.
        high: Its brightest.
        codes: A grid's cells hold 0 to this - 1. Larger values are told apart, but less sharply.
        valid_codes: How many of those each channel is known to use.
        is_one_hot: Whether a vector stands for discrete values.
        own_shape: Of the environment's own array.
        read: Turns a batch of those into this part.
    """

    kind: str
    shape: tuple[int, ...]
    dtype: Any = np.float32
    name: str = ""
    low: float = 0
    high: float = 255
    codes: int = 0
    valid_codes: tuple[int, ...] = ()
    is_one_hot: bool = False
    own_shape: tuple[int, ...] = ()
    read: Callable[[Any], Any] | None = dataclasses.field(default=None, compare=False, repr=False)

    @classmethod
    def of_shape(cls, shape: Sequence[int]) -> "Part":
        """[H, W, C] is an image of bytes, and [F] a vector of floats."""
        is_image = len(shape) == 3
        return cls(IMAGE, tuple(shape), np.uint8) if is_image else cls(VECTOR, tuple(shape))

    def __str__(self) -> str:
        size = "x".join(map(str, self.shape))
        what = f"a vector of {size}" if self.kind == VECTOR else f"a {size} {self.kind}"
        return f"{self.name} as {what}" if self.name else what

    def picture(self, array: np.ndarray) -> np.ndarray:
        """Bytes for a video. Further channels get a colour each, and vectors are stripes."""
        if self.kind == VECTOR:
            return np.tile((127.5 * (1 + np.tanh(array))).astype(np.uint8), (len(array), 1))
        low, high = (self.low, self.high) if self.kind == IMAGE else (0, np.array(self.valid_codes))
        shades, channels = 255 * ((array - np.float32(low)) / (high - low)), self.shape[-1]
        if channels not in (1, 3):
            shades = shades @ np.random.default_rng(0).uniform(0.2, 1, (channels, 3))
        pixels = shades.round().clip(0, 255).astype(np.uint8)
        return pixels[..., 0] if channels == 1 else pixels


def joined(parts: Sequence[Part], values: Sequence[Any]) -> Any:
    """The observation, or a tree of its form, with one value for each part."""
    if len(parts) == 1:
        return values[0]
    return {part.name: value for part, value in zip(parts, values, strict=True)}


def split(parts: Sequence[Part], tree: Any) -> list[Any]:
    return [tree] if len(parts) == 1 else [tree[part.name] for part in parts]


def map_parts(function: Callable[..., Any], parts: Sequence[Part], *trees: Any) -> Any:
    """Calls `function(part, *values)` for each part of trees that have an observation's form."""
    columns = (split(parts, tree) for tree in trees)
    return joined(parts, [function(*row) for row in zip(parts, *columns, strict=True)])


def checked(parts: Sequence[Part], observations: Any, leading: tuple[int, ...]) -> Any:
    """Takes a user's arrays as the agent is given them, or as the environment gives them."""
    return joined(parts, [_checked(part, _find(part, observations), leading) for part in parts])


def _find(part: Part, tree: Any) -> np.ndarray:
    """A part's name joins the keys that lead to it."""

    def children(tree: Any) -> dict[str, Any]:
        pairs = tree.items() if isinstance(tree, Mapping) else enumerate(tree)
        return {str(key): value for key, value in pairs}

    if part.name and isinstance(tree, Mapping | tuple):
        for key in [part.name] if part.name in children(tree) else part.name.split("."):
            if (tree := children(tree).get(key)) is None:
                raise InputError(f"observations must have the part {part.name}.")
    return np.asarray(tree)


def _checked(part: Part, array: np.ndarray, leading: tuple[int, ...]) -> np.ndarray:
    """Grey images may leave out their channel axis."""
    shape, given = (*leading, *part.shape), array.shape
    if part.kind == IMAGE and part.dtype is np.uint8 and array.dtype != np.uint8:
        raise InputError(f"observations must be uint8 images, got {array.dtype}.")
    if part.read and given == (*leading, *part.own_shape):
        array = part.read(array.reshape(-1, *part.own_shape))
        array = array.reshape(*leading, *array.shape[1:])
    if shape not in (array.shape, (*array.shape, 1)):
        raise InputError(f"{part.name or 'observations'} must have shape {shape}, got {given}.")
    return array.reshape(shape).astype(part.dtype)
