import csv
import json

import numpy as np
import pytest

from blade_tpu.analysis import curves, runs
from blade_tpu.cli import main
from blade_tpu.config import Config
from blade_tpu.storage import files, run_folder


def write_run(folder, scores, **settings):
    folder.mkdir(parents=True)
    config = Config(**{"env": "MontezumaRevenge", "num_envs": 32} | settings)
    run_folder.write_config(files.folder_path(folder), config)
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
    (folder / "metrics.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"frames": 9'
    )


def groups_in(folder):
    return {group.label: group for group in runs.group(runs.find(files.folder_path(folder)))}


def test_only_seeds_are_averaged_and_only_over_the_frames_they_share(tmp_path):
    write_run(tmp_path / "a", [0, 10], seed=0, frames=200)
    write_run(tmp_path / "b", [4, 30, 900], seed=1, learner_devices=2)
    write_run(tmp_path / "c", [7, 7], kappa=3)
    write_run(tmp_path / "d", [7, 7], method="rnd")
    write_run(tmp_path / "just started", [])
    groups = groups_in(tmp_path)
    assert {label: len(group.runs) for label, group in groups.items()} == {
        "blade kappa=10": 2,
        "blade kappa=3": 1,
        "rnd": 1,
    }
    band = curves.band(groups["blade kappa=10"].runs, "eval_score")
    assert [x[-1] for x in (band.frames, band.mean, band.worst, band.best)] == [200, 20, 10, 30]


def test_means_weigh_rows_by_their_episodes(tmp_path):
    write_run(tmp_path / "a", [2, 8, 0, 14])
    (run,) = groups_in(tmp_path)["blade"].runs
    assert run.mean("episode_return", 0, 200) == 3
    np.testing.assert_array_equal(run.series("episode_return", points=2), [[200, 400], [3, 4]])


@pytest.mark.parametrize(
    ("regime", "metric"), [("mixed", "eval_score"), ("intrinsic", "rooms_total")]
)
def test_panels_show_the_papers_measures(tmp_path, regime, metric):
    write_run(tmp_path / "a", [1], regime=regime)
    assert curves.key_metric(list(groups_in(tmp_path).values())) == metric


@pytest.mark.parametrize(
    ("cell", "regime", "metric"),
    [
        ("$", "mixed", "eval_score"),
        ("$", "intrinsic", "rooms_per_episode"),
        (".", "mixed", "rooms_per_episode"),
    ],
)
def test_a_maze_shows_its_score_only_when_the_agent_seeks_prizes(tmp_path, cell, regime, metric):
    write_run(tmp_path / "a", [1], env="maze", regime=regime, maze_layout=f"####\n#@{cell}#\n####")
    assert curves.key_metric(list(groups_in(tmp_path).values())) == metric


def test_names_that_users_chose_stay_text(tmp_path):
    write_run(tmp_path / "=1+1", [1, 2], method="<script>$\\oops$")
    write_run(tmp_path / "<img src=x>", [3], method="@SUM(A1)", noise="sticky")
    assert main.run(["plot", f"--workdir={tmp_path}", f"--out={tmp_path / 'out'}"]) == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 2
    with open(tmp_path / "out/final.csv", encoding="utf-8-sig") as file:
        table = [(row["run"], row["method"], row["eval_score"]) for row in csv.DictReader(file)]
    assert table == [("<img src=x>", "'@SUM(A1)", "3"), ("'=1+1", "<script>$\\oops$", "2")]
    assert len(list(tmp_path.glob("out/*.pdf"))) == len(list(tmp_path.glob("out/*.png"))) == 2


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main.run(["plot", f"--workdir={tmp_path}"]) == 2
    assert "no run" in capsys.readouterr().err
