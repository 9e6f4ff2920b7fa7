import os

import numpy as np
import orbax.checkpoint as ocp
import pytest

from blade_tpu.errors import InputError, RunError
from blade_tpu.storage import checkpoints, files, lock, metrics


@pytest.fixture
def folder(tmp_path):
    return files.folder_path(tmp_path)


@pytest.fixture
def bucket(folder, monkeypatch):
    """A local folder that is treated as a bucket, where appending and renaming are errors."""
    monkeypatch.setattr(files, "is_remote", lambda path: True)
    monkeypatch.setattr(files, "_write_durably", pytest.fail)
    monkeypatch.setattr(lock, "RENEWAL_SECONDS", 0.2)
    return folder


def test_a_url_keeps_its_double_slash():
    path = files.folder_path("gs://bucket/run") / "config.json"
    assert (os.fspath(path), files.is_remote(path)) == ("gs://bucket/run/config.json", True)


def test_logs_in_a_bucket_are_uploaded_whole(bucket):
    rows = [{"learner_steps": n, "frames": n, "seconds": n} for n in (1, 2, 3)]
    log = metrics.MetricsLog(bucket, 0)
    for row in rows:
        log.write(row)
    metrics.MetricsLog(bucket, 1).write(rows[2])
    assert metrics.read_rows(bucket) == [rows[0], rows[2]]


def test_a_lease_keeps_a_second_process_out_until_it_goes_stale(bucket):
    with lock.hold(bucket), pytest.raises(InputError, match="another process"), lock.hold(bucket):
        pass
    (bucket / lock.LEASE).write_text("left by a pre-empted VM")
    with lock.hold(bucket):
        assert "pre-empted" not in (bucket / lock.LEASE).read_text()


def test_an_unfinished_checkpoint_in_a_bucket_is_passed_over(bucket):
    for step in (1, 2):
        checkpoints.save(bucket, step, {"step": np.array(step)}, keep=2)
    (bucket / "checkpoints/2/commit_success.txt").unlink()
    assert checkpoints.restore(bucket, set_aside=True) == {"step": 1}
    checkpoints.remove_unfinished(bucket)
    assert [path.name for path in (bucket / "checkpoints").iterdir()] == ["1"]


def test_the_checksum_catches_a_change_that_orbax_accepts(folder):
    for step in (1, 2):
        checkpoints.save(folder, step, {"weights": np.full(3, step)}, keep=2)
    with ocp.PyTreeCheckpointer() as orbax:
        changed = orbax.restore(folder / "checkpoints/2") | {"weights": np.array([2, 2, 3])}
        orbax.save(folder / "checkpoints/2", changed, force=True)
    assert checkpoints.restore(folder, set_aside=False)["weights"].tolist() == [1, 1, 1]


def test_a_changed_shape_is_refused():
    with pytest.raises(RunError, match=r"no a\.b of shape \(3,\)"):
        checkpoints.unflatten({"a": {"b": np.zeros(3)}}, {"a.b": np.zeros(2)})


def test_a_non_finite_state_is_never_saved(folder):
    with pytest.raises(RunError, match="weights is not finite"):
        checkpoints.save(folder, 1, {"weights": np.array([1, np.inf])}, keep=2)
    assert checkpoints.restore(folder, set_aside=False) is None
