"""Scores one of a run's checkpoints, and can film it."""

import pathlib
from collections.abc import Sequence
from typing import Any

from blade_tpu.cli import flags, settings
from blade_tpu.config import registry


def _video_path(text: str) -> pathlib.Path:
    path = pathlib.Path(text).expanduser()
    if path.suffix.lower() != ".mp4" or "://" in text:
        raise ValueError("a local path that ends in .mp4")
    return path


def options(arguments: Sequence[str]) -> list[flags.Option]:
    every_setting = settings.options(arguments)
    noises = (registry.find("noise", name) for name in registry.names("noise"))
    noise_settings = {name for noise in noises for name in registry.settings_of(noise)}
    return [
        flags.workdir_option("The run's folder."),
        flags.Option("checkpoint", "best, latest or a learner step.", default="latest"),
        flags.Option("noise", f"In place of the run's: {', '.join(registry.names('noise'))}."),
        flags.Option("seed", "Of the episodes, in place of the run's.", flags.whole_number),
        flags.Option(
            "episodes", "Episodes, one from each of as many environments.", flags.count, 10
        ),
        flags.Option("video", "Also film one episode, to this .mp4 file.", _video_path),
        flags.Option("plugin", "The Python file that registers the run's own components."),
        *(option for option in every_setting if option.name in noise_settings),
    ]


def run(values: dict[str, Any]) -> int:
    from blade_tpu import api
    from blade_tpu.storage import evaluations, files

    folder = files.folder_path(values["workdir"])
    conditions = settings.typed_in(values)
    plugin = conditions.pop("plugin", "")
    loaded = api.load(folder, plugin, values["checkpoint"], **conditions)
    result = loaded.evaluate(values["episodes"])
    print(f"Mean score {result['mean_score']:g} at {result['frames']:,} frames.")
    for name in ("scores", "rooms"):
        if name in result:
            print(f"{name.capitalize()}: {', '.join(f'{value:g}' for value in result[name])}")
    is_plain = values["checkpoint"] == "latest" and not conditions
    write = evaluations.write_newest if is_plain else evaluations.add
    print(f"The scores are in {write(folder, result)}")
    if values["video"]:
        from blade_tpu.analysis import video

        video.write(values["video"], loaded.episode())
        print(f"The video is {values['video']}")
    return 0
