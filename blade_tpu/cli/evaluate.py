"""Scores a run's newest checkpoint, and writes evaluation.json."""

import pathlib
from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags


def _video_path(text: str) -> pathlib.Path:
    path = pathlib.Path(text).expanduser()
    if path.suffix.lower() != ".mp4" or "://" in text:
        raise ValueError("a local path that ends in .mp4")
    return path


def options(arguments: Sequence[str]) -> list[flags.Option]:
    return [
        flags.workdir_option("The run's folder."),
        flags.Option(
            "episodes", "Episodes, one from each of as many environments.", flags.count, 10
        ),
        flags.Option("video", "Also film one episode, to this .mp4 file.", _video_path),
        flags.Option("plugin", "The Python file that registers the run's own components."),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu import api
    from blade_tpu.storage import files

    folder = files.folder_path(values["workdir"])
    loaded = api.load(folder, values["plugin"] or "")
    result = loaded.evaluate(values["episodes"])
    files.write_json(folder / "evaluation.json", result)
    print(f"Mean score {result['mean_score']:g} at {result['frames']:,} frames.")
    for name in ("scores", "rooms"):
        if name in result:
            print(f"{name.capitalize()}: {', '.join(f'{value:g}' for value in result[name])}")
    if values["video"]:
        from blade_tpu.analysis import video

        video.write(values["video"], loaded.episode())
        print(f"The video is {values['video']}")
    return 0
