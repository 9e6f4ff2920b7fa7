import errno
import os
import pathlib
import tempfile

import numpy as np
import orbax.checkpoint as ocp
import pytest

from blade_tpu.errors import RunError
from blade_tpu.storage import checkpoints, files, orbax_files, progress
from blade_tpu.storage.orbax_files import Label
from tests.support import ROOT

ODD_NAME = "lr[1] *?{a,b} #1 50% %2F é~/x.orbax-checkpoint-tmp"


def save(folder, *steps, keep=2):
    for step in steps:
        checkpoints.save(folder, Label(step), {"weights": np.full(3000, step)}, keep)


def restored(folder, set_aside=True):
    return checkpoints.restore(folder, set_aside)["weights"][0]


def contents(folder):
    return {name: (folder / name).read_bytes() for name in files.names_below(folder)}


def listed(folder):
    return {path.name for path in (folder / "checkpoints").iterdir()}


def test_any_name_saves_prunes_and_restores_without_touching_what_it_matches(folder):
    save(folder / "lr1", 1)
    neighbour = contents(folder / "lr1")
    for name in ("lr[1]", ODD_NAME):
        save(folder / name, 1, 2, 3)
        assert (restored(folder / name), listed(folder / name)) == (3, {"2", "3"})
    assert contents(folder / "lr1") == neighbour


def test_names_that_are_not_utf8_work_on_a_disk_and_in_tmpdir(disk, monkeypatch):
    folder = disk / os.fsdecode(b"[\xff]")
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    save(folder, 1)
    assert restored(folder) == 1


def test_orbax_itself_opens_a_checkpoint_and_the_checksum_catches_what_it_accepts(disk):
    save(disk, 1, 2)
    path = pathlib.Path(disk / "checkpoints/2")
    with ocp.PyTreeCheckpointer() as orbax:
        tree = orbax.restore(path)
        assert tree["weights"][0] == 2
        orbax.save(path, tree | {"weights": np.full(3000, 7)}, force=True)
    assert sorted(orbax_files.names_in(path)) == sorted(files.names_below(path))
    assert restored(disk) == 1


def test_nothing_is_pruned_until_the_new_checkpoint_reads_back(folder, monkeypatch):
    save(folder, 1)
    write = files.write_all
    monkeypatch.setattr(files, "write_all", lambda to, data: write(to, data | {"_METADATA": b"{"}))
    with pytest.raises(RunError, match="Older checkpoints are kept"):
        save(folder, 2, keep=1)
    assert restored(folder) == 1


def test_a_users_copies_and_notes_are_never_used_or_deleted(folder):
    save(folder, 2)
    root = folder / "checkpoints"
    for name in ("2.best", "002", "007", "²", "1", "100", "2.orbax-checkpoint-tmp.mine"):
        files.write_all(root / name, contents(root / "2"))
    files.write_all(root, {"2/notes.txt": b"best", "2024/notes.txt": b"mine", "0": b"a file"})
    ours = {f"2/{name}" for name in orbax_files.names_in(root / "2")}
    theirs = {name: data for name, data in contents(root).items() if name not in ours}
    assert restored(folder) == 2
    checkpoints.remove_unfinished(folder)
    save(folder, 3, 4, keep=1)
    assert restored(folder) == 4
    assert {n: data for n, data in contents(root).items() if not n.startswith("4/")} == theirs


def test_a_copy_in_the_way_of_a_save_is_moved(folder):
    save(folder, 1)
    copy = contents(folder / "checkpoints/1")
    files.write_all(folder / "checkpoints/2", copy)
    save(folder, 2)
    assert (restored(folder), contents(folder / "checkpoints/2.moved-1")) == (2, copy)


def test_links_are_read_and_never_pruned(disk):
    save(disk, 1)
    (disk / "checkpoints/1").rename(disk / "archived")
    before = contents(disk / "archived")
    for name in ("1", "9", "1.orbax-checkpoint-tmp"):
        (disk / "checkpoints" / name).symlink_to(disk / "archived")
    assert restored(disk) == 1
    checkpoints.remove_unfinished(disk)
    save(disk, 2, keep=1)
    assert listed(disk) == {"1", "2", "9", "1.orbax-checkpoint-tmp"}
    assert contents(disk / "archived") == before


def test_a_released_checkpoint_opens_and_is_told_from_its_copies(folder):
    stored = contents(ROOT / "tests/stored_runs/format2/checkpoints/2")
    for name in ("1", "2", "50"):
        files.write_all(folder / "checkpoints" / name, stored)
    assert checkpoints.restore(folder, set_aside=True)["learner.step"] == 2
    save(folder, 3, keep=1)
    assert listed(folder) == {"1", "3", "50"}


def test_an_unfinished_save_is_passed_over_and_removed(folder):
    save(folder, 1)
    name = "2" if files.is_remote(folder) else "2.orbax-checkpoint-tmp"
    whole = orbax_files.encode({"weights": np.full(3, 2)}, Label(2))
    files.write_all(folder / "checkpoints" / name, dict(list(whole.items())[:-1]))
    assert restored(folder) == 1
    checkpoints.remove_unfinished(folder)
    assert listed(folder) == {"1"}


def test_a_saved_checkpoint_that_lost_only_its_mark_is_used(folder):
    save(folder, 1, 2)
    progress.write(folder, {"learner_steps": 2, "frames": 48})
    (folder / "checkpoints/2" / orbax_files.COMMIT_MARK).unlink()
    checkpoints.remove_unfinished(folder)
    assert restored(folder) == 2


@pytest.mark.parametrize("name", ["_METADATA", "manifest.ocdbt", "largest"])
@pytest.mark.parametrize("how", ["truncate", "remove"])
def test_a_damaged_checkpoint_is_set_aside_whole(folder, name, how):
    save(folder, 1, 2)
    newest = folder / "checkpoints/2"
    sizes = {name: len(data) for name, data in contents(newest).items()}
    path = newest / (max(sizes, key=sizes.get) if name == "largest" else name)
    path.unlink() if how == "remove" else path.write_bytes(path.read_bytes()[:20])
    damaged = contents(newest)
    assert (restored(folder), listed(folder)) == (1, {"1"})
    assert contents(folder / "damaged_checkpoints/2-1") == damaged


@pytest.mark.parametrize(
    ("owner", "method", "error"),
    [
        (pathlib.Path, "read_bytes", PermissionError(errno.EACCES, "Permission denied")),
        (pathlib.Path, "read_bytes", OSError(errno.EIO, "Input/output error")),
        (pathlib.Path, "symlink_to", OSError(errno.ENOSPC, "No space left on device")),
        (ocp.Checkpointer, "restore", MemoryError()),
        (ocp.Checkpointer, "restore", ValueError("RESOURCE_EXHAUSTED: Too many open files")),
    ],
)
def test_trouble_with_the_machine_is_not_damage(disk, monkeypatch, owner, method, error):
    save(disk, 1, 2)
    real = getattr(owner, method)

    def fail_once(*_):
        monkeypatch.setattr(owner, method, real)
        raise error

    monkeypatch.setattr(owner, method, fail_once)
    with pytest.raises(RunError, match="Could not open"):
        restored(disk)
    assert restored(disk) == 2


def test_a_file_that_the_system_will_not_open_is_not_damage(disk):
    save(disk, 1, 2)
    manifest = disk / "checkpoints/2/manifest.ocdbt"
    manifest.unlink()
    manifest.symlink_to(manifest)  # Unlike a permission, this stops root too.
    with pytest.raises(RunError, match=r"Could not open .*manifest\.ocdbt"):
        restored(disk)
    assert listed(disk) == {"1", "2"}


def test_a_reader_follows_a_run_that_prunes_under_it(folder, monkeypatch):
    save(folder, 1)
    read = orbax_files.read

    def pruned_first(path):
        monkeypatch.setattr(orbax_files, "read", read)
        save(folder, 2, keep=1)
        return read(path)

    monkeypatch.setattr(orbax_files, "read", pruned_first)
    assert restored(folder, set_aside=False) == 2


def test_a_changed_shape_is_refused():
    with pytest.raises(RunError, match=r"no a\.b of shape \(3,\)"):
        checkpoints.unflatten({"a": {"b": np.zeros(3)}}, {"a.b": np.zeros(2)})


def test_a_non_finite_state_is_never_saved(folder):
    with pytest.raises(RunError, match="weights is not finite"):
        checkpoints.save(folder, Label(1), {"weights": np.array([1, np.inf])}, keep=2)
    assert checkpoints.restore(folder, set_aside=False) is None
