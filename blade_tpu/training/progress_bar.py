"""Shows a run's progress: a bar in a terminal or a notebook, and plain lines anywhere else."""

import os
import sys

from tqdm import tqdm

from blade_tpu.config import Config
from blade_tpu.storage.metrics import Row
from blade_tpu.training import notebook


def _can_redraw() -> bool:
    """A container's terminal may have no size, and tqdm would then draw nothing."""
    return notebook.is_kernel() or bool(
        sys.stderr.isatty() and os.get_terminal_size(sys.stderr.fileno()).lines
    )


class ProgressBar:
    def __init__(self, config: Config, frames: int) -> None:
        self._config = config
        self._key_text = ""
        self._bar = tqdm(
            total=config.frames,
            initial=frames,
            unit=" frames",
            unit_scale=True,
            dynamic_ncols=not notebook.is_kernel(),
            disable=not _can_redraw(),
        )

    def move_to(self, frames: int) -> None:
        self._bar.update(min(frames, self._config.frames) - self._bar.n)

    def show(self, row: Row) -> None:
        config = self._config
        explores = config.regime == "intrinsic" and "places_total" in row
        key = config.family.coverage_metric(config)
        key = key or ("places_per_episode" if explores else "episode_return")
        if key in row:
            self._key_text = f"{key} {row[key]:.4g}"
        if not self._bar.disable:
            self._bar.set_postfix_str(self._key_text)
            return
        speed = row["agent_steps_per_second"] * config.frames_per_update / config.steps_per_update
        left = tqdm.format_interval(max(config.frames - row["frames"], 0) / speed)
        frames = f"frames {row['frames']:,}/{config.frames:,}"
        print(f"{frames}  {speed:,.0f} frames/s  {left} left  {self._key_text}", file=sys.stderr)

    def close(self) -> None:
        self._bar.close()
