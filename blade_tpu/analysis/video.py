"""Films an episode: the game in colour, what the agent sees, and its intrinsic reward."""

import collections
import itertools
import pathlib
import subprocess
from collections.abc import Iterable, Sequence

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

from blade_tpu.errors import RunError

_SIDE, _CAPTION, _TRACE = 336, 32, 112  # Multiples of 16, as H.264 wants.
_SIZE = (2 * _SIDE, 2 * _CAPTION + _SIDE + _TRACE)
_TRACE_STEPS = 200
_FONT = ImageFont.load_default(15)


def _frame(screen: np.ndarray, seen: np.ndarray, rewards: Sequence[float], score: float) -> bytes:
    frame = Image.new("RGB", _SIZE, "#202020")
    draw = ImageDraw.Draw(frame)
    for left, pixels, caption in (
        (0, screen, f"Score {score:g}"),
        (_SIDE, seen, "What the agent sees"),
    ):
        fitted = ImageOps.contain(
            Image.fromarray(pixels), (_SIDE - 16, _SIDE), Image.Resampling.NEAREST
        )
        frame.paste(fitted, (left + 8, _CAPTION))
        draw.text((left + 8, 8), caption, font=_FONT)
    low, high = min(*rewards, 0), max(*rewards, 1e-6)
    caption = f"Intrinsic reward {rewards[-1]:.2f} (highest shown {high:.2f})"
    draw.text((8, _CAPTION + _SIDE + 8), caption, font=_FONT)
    points = [
        (
            8 + step * (_SIZE[0] - 16) / _TRACE_STEPS,
            _SIZE[1] - 8 - (reward - low) / (high - low) * (_TRACE - 8),
        )
        for step, reward in enumerate(rewards)
    ]
    draw.line(points, fill="#ffb000", width=2)
    return frame.tobytes()


def write(
    path: pathlib.Path,
    moments: Iterable[tuple[np.ndarray, np.ndarray, float, float]],
) -> None:
    """Each moment is a colour frame, what the agent saw, an intrinsic reward and a score."""
    moments = iter(moments)
    moments = itertools.chain([next(moments)], moments)  # What cannot render leaves no file.
    path.parent.mkdir(parents=True, exist_ok=True)
    rewards: collections.deque[float] = collections.deque(maxlen=_TRACE_STEPS)
    # 15 agent steps a second is Atari's real speed.
    options = f"-v error -y -f rawvideo -pix_fmt rgb24 -s {_SIZE[0]}x{_SIZE[1]} -r 15 -i -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), "-pix_fmt", "yuv420p"]
    with subprocess.Popen([*command, path.resolve()], stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        for screen, seen, reward, score in moments:
            rewards.append(reward)
            encoder.stdin.write(_frame(screen, seen, rewards, score))
    if encoder.returncode:
        raise RunError(f"--video: ffmpeg could not write {path}.")
