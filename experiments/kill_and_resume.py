"""Kills a maze run 20 times, and checks that it ends exactly like one that was left alone.

    launch/local.sh python experiments/kill_and_resume.py runs/kills

Even kills come at a random moment, and odd ones as soon as a save is seen to be under way.
"""

import pathlib
import random
import subprocess
import sys
import time

import numpy as np

from blade_tpu.storage import checkpoints, files, metrics

KILLS, INTERVAL = 20, 1


def start(folder: pathlib.Path, frames: int) -> subprocess.Popen[bytes]:
    flags = [f"--workdir={folder}", f"--frames={frames}", f"--checkpoint_seconds={INTERVAL}"]
    command = [sys.executable, "-m", "blade_tpu", "train", "--log_seconds=0.1", *flags]
    return subprocess.Popen(command, stderr=subprocess.DEVNULL)


def state(folder: pathlib.Path) -> dict[str, np.ndarray]:
    return dict(checkpoints.restore(files.folder_path(folder), set_aside=False) or {"seconds": 0})


def main(workdir: pathlib.Path) -> None:
    killed, straight = workdir / "killed", workdir / "straight"
    rng, last_row, mid_save, worst = random.Random(0), {"seconds": 0.0}, 0, 0.0

    def rows() -> list[metrics.Row]:
        return metrics.read_rows(files.folder_path(killed))

    def is_saving() -> bool:
        return any(not path.name.isdigit() for path in killed.glob("checkpoints/*"))

    for kill in range(KILLS):
        process, before = start(killed, 10**9), rows()
        while all(row in before for row in rows()[-1:]) and process.poll() is None:
            time.sleep(0.05)
        time.sleep(rng.uniform(0, 2 * INTERVAL))
        while kill % 2 and not is_saving() and process.poll() is None:
            time.sleep(0.005)
        assert process.poll() is None, "The run ended by itself."
        process.kill()
        process.wait()
        mid_save, last_row = mid_save + is_saving(), rows()[-1]
        saved_at = state(killed)["seconds"]
        logged = [row for row in rows() if row["seconds"] > saved_at]
        worst = max(worst, last_row["seconds"] - logged[0]["seconds"] if logged else 0)

    for folder in (killed, straight):
        assert start(folder, int(last_row["frames"]) + 10_000).wait() == 0
    first, second = state(killed), state(straight)
    assert all(np.array_equal(first[name], second[name]) for name in first.keys() - {"seconds"})
    assert np.all(np.diff([row["frames"] for row in rows()]) > 0)
    print(f"{KILLS} kills, {mid_save} during a save. The final states are identical.")
    print(f"The most training that a kill lost: {worst:.2f} s, with a save every {INTERVAL} s.")


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
