"""Sweeps, evaluation, the demo, the benchmark, the shipped flagfiles and the docs' examples."""

import json
import re
import shutil
import subprocess
import sys

import imageio_ffmpeg
import numpy as np
import pytest
from PIL import Image

import blade_tpu
from blade_tpu.cli import flags, main, settings, sweep
from blade_tpu.tools import grid
from tests.support import (
    ROOT,
    TINY,
    TINY_ATARI,
    as_flags,
    contents,
    finish,
    rows,
    start_blade,
    train_arguments,
)

SMALL = as_flags(TINY | {"learner_devices": 1, "frames": 48})
FLAGFILES = sorted((ROOT / "experiments").glob("*.flags"))


def listed(capsys, workdir, *arguments):
    capsys.readouterr()
    assert main.run(["sweep", f"--workdir={workdir}", "--dry_run", *arguments]) == 0
    return capsys.readouterr().out.splitlines()


def test_a_dry_run_lists_readable_names_and_shards_cover_the_grid(tmp_path, capsys):
    axes = ["--methods=blade,none", "--regimes=mixed,intrinsic", "--kappa=1,10", "--seeds=0,1"]
    names = listed(capsys, tmp_path / "sweep", *axes)
    assert len(set(names)) == (2 * 2 + 1) * 2  # Only blade has a kappa.
    assert "none-none-mixed-seed0" in names
    assert "blade-none-intrinsic-kappa=10-seed1" in names
    shards = [
        name
        for i in range(5)
        for name in listed(capsys, tmp_path / "sweep", *axes, f"--shard={i}/5")
    ]
    assert sorted(shards) == sorted(names)
    assert not (tmp_path / "sweep").exists()


def test_a_sweep_outlives_a_failure_skips_what_is_finished_and_takes_a_plugin(
    tmp_path, capsys, messages
):
    axes = [*SMALL, f"--plugin={ROOT / 'examples/counts.py'}", "--methods=counts", "--seeds=0,1"]
    command, blocked = (
        ["sweep", f"--workdir={tmp_path}", "--jobs=2", *axes],
        tmp_path / "counts-none-intrinsic-seed0",
    )
    blocked.write_text("in the way")
    assert main.run(command) == 1
    assert "1 of 2 runs failed: counts-none-intrinsic-seed0" in messages.text
    finished = contents(tmp_path / "counts-none-intrinsic-seed1")
    blocked.unlink()
    assert main.run(command) == 0
    assert rows(blocked)[-1]["intrinsic_reward_raw"] > 0
    assert contents(tmp_path / "counts-none-intrinsic-seed1") == finished
    grown = listed(capsys, tmp_path, *axes, "--discount=0.99,0.9")
    assert grown[:2] == [
        "counts-none-intrinsic-seed0  finished",
        "counts-none-intrinsic-discount=0.9-seed0",
    ]
    assert "finished" not in "".join(listed(capsys, tmp_path, *axes, "--frames=96"))


@pytest.mark.parametrize("path", FLAGFILES, ids=lambda path: path.stem)
def test_every_flagfile_starts_at_a_tiny_size(path, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    if path.stem == "tpu_rounding":  # Its plugin changes how this process would compile.
        flagged = ["sweep", f"--flagfile={path}", *SMALL, "--seeds=0", "--methods=blade"]
        assert finish(start_blade([*flagged, f"--workdir={tmp_path}"]))[0] == 0
        return
    values = flags.parse(sweep.options([]), ["--workdir=unused", f"--flagfile={path}"])
    points = grid.configs(settings.axes_in(values))
    if path.stem.startswith("figure"):
        assert len(points) == (6 if path.stem == "figure3" else 24)
    is_atari = points[0].family.frames_per_step == 4
    small = {"torso": "nature", "batch_size": 2} if is_atari else {}
    assert (
        main.run(train_arguments(tmp_path, **points[0].typed | TINY | small | {"frames": 1})) == 0
    )
    assert rows(tmp_path)[-1]["learner_steps"] == 1


@pytest.mark.parametrize("case", [{}, TINY_ATARI | {"noise": "pixel"}], ids=["maze", "atari"])
def test_evaluate_scores_and_films_without_changing_the_run(tmp_path, case):
    run, video = tmp_path / "run", tmp_path / "a film.mp4"
    assert main.run(train_arguments(run, frames=1, **case)) == 0
    before = contents(run)
    assert main.run(["evaluate", f"--workdir={run}", "--episodes=2", f"--video={video}"]) == 0
    after = contents(run)
    result = json.loads(after.pop(run / "evaluation.json"))
    assert after == before
    assert (result["scores"], result["episode_steps"]) == ([0, 0], [10, 10])
    assert imageio_ffmpeg.count_frames_and_secs(video)[0] == 10
    assert main.run(["plot", f"--workdir={run}"]) == 0
    assert len(list(run.glob("plots/*-maps.png"))) == 1


def test_the_demo_leaves_a_picture(tmp_path):
    assert main.run(["demo", f"--workdir={tmp_path}", "--frames=8000", "--seeds=0"]) == 0
    assert np.asarray(Image.open(tmp_path / "demo.png")).std() > 10


def test_the_benchmark_times_every_part_and_writes_a_trace(tmp_path):
    options = ["--seconds=0.2", f"--out={tmp_path / 'out.json'}", f"--profile={tmp_path}"]
    assert main.run(["bench", *options, *as_flags(TINY | TINY_ATARI)]) == 0
    (result,) = json.loads((tmp_path / "out.json").read_text())
    assert result["frames_per_second"] == pytest.approx(4 * result["steps_per_second"])
    assert min(result[f"{part}_ms_per_step"] for part in ("env", "inference", "learner")) > 0
    assert result["mflop_per_step"] == pytest.approx(55, rel=0.2)  # The torso: 10.6 x 5 passes.
    assert list(tmp_path.rglob("*.xplane.pb"))


def test_the_learner_benchmark_needs_no_emulator(tmp_path, monkeypatch):
    (tmp_path / "envpool.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    arguments = ["bench", "--learner_only", "--seconds=0.2", *as_flags(TINY | TINY_ATARI)]
    output = subprocess.check_output(
        [sys.executable, "-m", "blade_tpu", *arguments], cwd=ROOT, text=True
    )
    assert "MontezumaRevenge blade nature none 2x6" in output


@pytest.mark.parametrize("page", ["plugins", "your_environment"])
def test_the_python_of_a_page_runs(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / f"docs/{page}.md").read_text(), re.S)
    exec(code, {})
    (run,) = (tmp_path / "runs").iterdir()
    assert rows(run)[-1]["frames"] == 1024


def test_the_commands_of_the_paper_page_make_every_file_that_it_names(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    page = (ROOT / "docs/paper.md").read_text()
    copy, sweeping, plotting = (
        line.split() for line in re.findall(r"^ +((?:cp|blade) .*)", page, re.M)
    )
    subprocess.check_call(copy)
    assert main.run([*sweeping[1:], *SMALL, "--seeds=0", "--jobs=1"]) == 0
    assert main.run(plotting[1:]) == 0
    for name in re.findall(r"^\| `(\S+)` \|", page, re.M):
        assert (tmp_path / "runs/paper/plots" / name).stat().st_size
    assert "blade\\_plus" in (tmp_path / "runs/paper/plots/table.tex").read_text()


def test_the_examples_of_the_python_page_run(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(
        "\n".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.S)),
        names,
    )
    assert names["rewards"].shape == names["actions"].shape
    assert (names["rewards"] > 0).all()
    run, observations, actions = names["run"], names["observations"], names["actions"]
    first = np.zeros(observations.shape[:2], bool)
    first[3] = True
    assert run.score(observations, actions, first)[2] == 0
    for bad in (
        (observations[1:], actions),
        (observations, actions + 2),
        (observations, actions / 2),
    ):
        with pytest.raises(blade_tpu.InputError):
            run.score(*bad)
