"""Which checkpoints stay, and which one a name gives."""

import numpy as np
import pytest

from blade_tpu.errors import InputError, RunError
from blade_tpu.storage import checkpoints, choice, evaluations, files, orbax_files
from blade_tpu.storage.orbax_files import Label


def save(folder, *labels):
    for label in labels:
        checkpoints.save(folder, label, {"weights": np.full(3, label.step)}, keep=2)


def test_the_best_and_the_permanent_outlive_the_newest(folder):
    save(folder, Label(1, -3), Label(2, permanent=True), Label(3, -1), Label(4, -2), Label(5))
    save(folder, Label(6))
    assert checkpoints.steps(folder) == [2, 3, 5, 6]
    names = ("best", "latest", 2, "5")
    assert [choice.read(folder, name)["weights"][0] for name in names] == [3, 6, 2, 5]
    save(folder, Label(7, -1))
    assert checkpoints.steps(folder) == [2, 6, 7]


def test_a_better_checkpoint_that_a_kill_cut_short_does_not_count(remote):
    save(remote, Label(1, 1))
    contents = orbax_files.encode({"weights": np.full(3, 2)}, Label(2, 9))
    del contents[orbax_files.COMMIT_MARK]
    files.write_all(checkpoints.path_of(remote, 2), contents)
    assert choice.read(remote, "best")["weights"][0] == 1


def test_no_other_checkpoint_stands_in_for_the_one_that_was_named(disk):
    save(disk, Label(1), Label(2, 5))
    for path in disk.glob("checkpoints/2/**/d/*"):
        path.write_bytes(b"")
    for name in ("best", 2):
        with pytest.raises(RunError, match=r"Could not open .*checkpoints/2"):
            choice.read(disk, name)
    for name in (3, "-1", "../1", 1.5, None):
        with pytest.raises(InputError, match="one of 1, 2"):
            choice.read(disk, name)


def test_an_evaluation_never_replaces_a_different_one(folder):
    folder.mkdir(exist_ok=True)
    first = {"frames": 8, "noise": "none", "noise_settings": {}, "seed": 0, "scores": [1]}
    second = first | {"scores": [2]}
    names = [evaluations.add(folder, result).name for result in (first, second, first)]
    assert names == [f"8-none-seed0-episodes1{end}.json" for end in ("", "-2", "")]
    for result in (first, first, second):
        evaluations.write_newest(folder, result)
    assert (folder / "evaluation.json").read_bytes() == files.as_json(second)
    (earlier,) = (folder / "evaluations").glob("earlier*")
    assert earlier.read_bytes() == files.as_json(first)
