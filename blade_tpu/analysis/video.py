"""Films an episode: the game in colour, what the agent sees and does, and its intrinsic reward."""

import collections
import itertools
import pathlib
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import imageio_ffmpeg
import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image, ImageDraw, ImageFont, ImageOps

from blade_tpu.errors import RunError
from blade_tpu.trained.run import Moment

_SIDE, _CAPTION, _TRACE = 336, 32, 176  # Multiples of 16, as H.264 wants.
_SIZE = (2 * _SIDE, 2 * _CAPTION + _SIDE + _TRACE)
_LEFT, _TOP, _RIGHT, _BOTTOM = 64, _SIZE[1] - _TRACE + 28, _SIZE[0] - 24, _SIZE[1] - 42
_TRACE_STEPS, _STEPS_A_TICK = 200, 25
_FONT, _SMALL_FONT = ImageFont.load_default(15), ImageFont.load_default(13)
_REWARD, _AXIS, _GRID = "#ffb000", "#c0c0c0", "#404040"
_MOST_ACTIONS_SHOWN = 8


def _action_text(action: np.ndarray) -> str:
    entries = [f"{x:+.2f}" if isinstance(x, float) else str(x) for x in np.ravel(action).tolist()]
    return "  ".join(entries[:_MOST_ACTIONS_SHOWN] + ["..."] * (len(entries) > _MOST_ACTIONS_SHOWN))


def _draw_trace(draw: ImageDraw.ImageDraw, rewards: Sequence[float], step: int) -> None:
    """`rewards` end with that of `step`."""
    first = step + 1 - len(rewards)
    low, high = min(*rewards, 0), max(*rewards, 0)
    levels = MaxNLocator(4, steps=[1, 2, 5]).tick_values(low, high if high > low else 1)

    def x(step: int) -> float:
        return _LEFT + (step - first) / _TRACE_STEPS * (_RIGHT - _LEFT)

    def y(reward: float) -> float:
        return float(np.interp(reward, (levels[0], levels[-1]), (_BOTTOM, _TOP)))

    for level in levels:
        draw.line([(_LEFT, y(level)), (_RIGHT, y(level))], _GRID)
        draw.text((_LEFT - 6, y(level)), f"{level:g}", _AXIS, _SMALL_FONT, "rm")
    for tick in range(first + -first % _STEPS_A_TICK, first + _TRACE_STEPS + 1, _STEPS_A_TICK):
        draw.line([(x(tick), _BOTTOM), (x(tick), _BOTTOM + 4)], _AXIS)
        draw.text((x(tick), _BOTTOM + 6), f"{tick:,}", _AXIS, _SMALL_FONT, "ma")
    draw.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], _AXIS)
    draw.text(((_LEFT + _RIGHT) / 2, _BOTTOM + 22), "Step", _AXIS, _SMALL_FONT, "ma")
    title = f"Intrinsic reward, over its deviation in training: {rewards[-1]:.3g}"
    draw.text((8, _TOP - 28), title, _REWARD, _FONT)
    points = [(x(index), y(reward)) for index, reward in enumerate(rewards, first)]
    draw.line(points, _REWARD, width=2)
    now_x, now_y = points[-1]
    draw.ellipse([now_x - 3, now_y - 3, now_x + 3, now_y + 3], "white")


def _frames(moments: Iterable[Moment]) -> Iterator[bytes]:
    rewards: collections.deque[float] = collections.deque(maxlen=_TRACE_STEPS)
    for step, moment in enumerate(moments):
        frame = Image.new("RGB", _SIZE, "#202020")
        draw = ImageDraw.Draw(frame)
        for left, pixels, caption in (
            (0, moment.screen, f"Score {moment.score:g}"),
            (_SIDE, moment.seen, "What the agent sees"),
        ):
            fitted = ImageOps.contain(
                Image.fromarray(pixels), (_SIDE - 16, _SIDE), Image.Resampling.NEAREST
            )
            frame.paste(fitted, (left + 8, _CAPTION))
            draw.text((left + 8, 8), caption, font=_FONT)
        draw.text((8, _CAPTION + _SIDE + 6), f"Step {step:,}", font=_FONT)
        draw.text((120, _CAPTION + _SIDE + 6), f"Action {_action_text(moment.action)}", font=_FONT)
        rewards.append(moment.reward)
        _draw_trace(draw, rewards, step)
        yield frame.tobytes()


def _encode(frames: Iterable[bytes], path: pathlib.Path) -> int:
    """Returns ffmpeg's exit status."""
    # 15 agent steps a second is Atari's real speed.
    options = f"-v error -xerror -f rawvideo -pix_fmt rgb24 -s {_SIZE[0]}x{_SIZE[1]} -r 15 -i -"
    command = [imageio_ffmpeg.get_ffmpeg_exe(), *options.split(), "-pix_fmt", "yuv420p", str(path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as encoder:
        assert encoder.stdin
        for frame in frames:
            try:
                encoder.stdin.write(frame)
            except BrokenPipeError:
                return encoder.wait() or 1
    return encoder.returncode


def write(path: pathlib.Path, moments: Iterable[Moment]) -> None:
    """The file appears only when it is whole."""
    frames, path = _frames(moments), path.resolve()
    first = next(frames)  # What cannot render leaves no folder.
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".blade-", dir=path.parent) as scratch:
        partial = pathlib.Path(scratch, "video.mp4")
        if _encode(itertools.chain([first], frames), partial):
            raise RunError(f"--video: ffmpeg could not write {path}.")
        partial.replace(path)
