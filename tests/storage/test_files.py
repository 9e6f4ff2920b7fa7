"""Paths, logs and progress."""

import json

import pytest

from blade_tpu.analysis import columns
from blade_tpu.errors import InputError
from blade_tpu.storage import files, metrics, progress

ROWS = [{"learner_steps": n, "frames": n, "seconds": n} for n in (1, 2, 3)]


@pytest.mark.parametrize(
    "name", ["gs://", "gs:///run", "s3://a/run", "gs://a/\udcff", "gs://a/two\nlines"]
)
def test_a_url_that_cannot_work_is_refused(name):
    with pytest.raises(InputError, match="gs://BUCKET/FOLDER"):
        files.folder_path(name)


@pytest.mark.parametrize("name", ["/gs/run", "/hf/run"])
def test_a_disk_is_never_taken_for_a_bucket(name):
    assert str(files.folder_path(name) / "a") == f"{name}/a"


def test_only_a_globs_pattern_is_a_pattern(folder):
    files.write_all(folder, dict.fromkeys(["s[1]/a~/c.json", "s[1]/b/d", "s1/a/c.json"], b""))
    assert list((folder / "s[1]").glob("*/c.json")) == [folder / "s[1]/a~/c.json"]
    assert sorted(path.name for path in (folder / "s[1]").iterdir()) == ["a~", "b"]
    kinds = [(folder / name).is_dir() for name in ("s1", "s1/a/c.json", "s")]
    assert kinds == [True, False, False]


def test_a_resume_drops_later_rows_and_only_its_own_events(folder):
    folder = folder / "lr[1]"
    theirs = {"events.out.tfevents.5.myhost": b"a", "events.out.tfevents.5.blade.bak": b"b"}
    files.write_all(folder, theirs | {"events.out.tfevents.5.blade": b"old"})
    metrics.MetricsLog(folder, 0).write(*ROWS)
    metrics.MetricsLog(folder, 1).write(ROWS[2])
    assert metrics.read_rows(folder) == [ROWS[0], ROWS[2]]
    assert {name: (folder / name).read_bytes() for name in theirs} == theirs
    assert len(list(folder.glob("events.*.blade"))) == 1


@pytest.mark.parametrize(
    "line", ["{}", "[]", "3", "null", "{", '{"frames": "1"}', '{"frames": 1, "kl": [1]}']
)
def test_a_damaged_row_is_named(disk, line):
    (disk / metrics.METRICS).write_text(f"{json.dumps(ROWS[0])}\n{line}\n")
    with pytest.raises(InputError, match="line 2"):
        columns.read(disk, ["frames"])


@pytest.mark.parametrize(
    "text",
    [
        *("", "[]", "null", "{}", '{"frames": "9"}', '{"frames": 9, "visits": 3}'),
        '{"frames": 9, "first_visit": ["a"]}',
        '{"frames": 9, "visits": [1], "reward_by_place": []}',
    ],
)
def test_damaged_progress_claims_nothing_but_is_not_a_fresh_start(disk, text):
    (disk / progress.PROGRESS).write_text(text)
    assert progress.read(disk) == {"frames": 0}
