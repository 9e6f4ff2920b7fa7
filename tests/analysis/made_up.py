"""Run folders with metrics that a test chose."""

import csv
import json

from blade_tpu.analysis import runs
from blade_tpu.cli import main
from blade_tpu.config import Config
from blade_tpu.storage import files, run_folder


def write_rows(folder, rows, progress=None, **settings):
    """In Atari an update takes 100 frames. The last line is unfinished, as in a live run."""
    folder.mkdir(parents=True)
    sizes = {"env": "MontezumaRevenge", "batch_size": 1, "num_envs": 1, "sequence_length": 25}
    run_folder.write_config(files.folder_path(folder), Config(**sizes | settings))
    lines = "".join(json.dumps(row) + "\n" for row in rows)
    (folder / "metrics.jsonl").write_text(lines + '{"frames": 9')
    if progress:
        (folder / "progress.json").write_text(json.dumps({"frames": 100} | progress))
    return runs.read(files.folder_path(folder))


def write_run(folder, scores, **settings):
    rows = [
        {
            "frames": 100 * n,
            "episodes": n,
            "episode_return": score / 2,
            "eval_score": score,
            "rooms_total": n,
        }
        for n, score in enumerate(scores, start=1)
    ]
    return write_rows(folder, rows, **settings)


def groups_in(folder):
    return {group.label: group for group in runs.group(runs.find(files.folder_path(folder)))}


def plot(folder, *flags):
    assert main.run(["plot", f"--workdir={folder}", *flags]) == 0
    return folder / "plots"


def read_csv(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))
