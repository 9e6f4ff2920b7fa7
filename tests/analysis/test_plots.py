"""The `plot` command and its figures."""

import os

import numpy as np
import pytest
from PIL import Image

from blade_tpu.analysis import figures
from blade_tpu.cli import main
from tests.analysis.made_up import groups_in, plot, read_csv, write_rows, write_run

MAZE = {"env": "maze", "maze_layout": "######\n#@11.#\n######"}
ROW = {"frames": 100, "episodes": 1, "rooms_per_episode": 2}


def write_maze(folder, visits=(4, 2, 1, 1), reward=1, **settings):
    cells = [0] * 7 + [*visits] + [0] * 7
    progress = {"visits": cells, "reward_by_place": [reward * x for x in cells]}
    write_rows(folder, [ROW], progress, **MAZE | settings)


def test_two_methods_in_two_tasks_of_different_scales(tmp_path):
    scores = {
        ("blade", "Pong"): [0, 4, 6, 10],
        ("rnd", "Pong"): [1, 2, 3, 4],
        ("blade", "Qbert"): [700, 800, 900, 1000],
        ("rnd", "Qbert"): [0, 100, 300, 600],
        ("icm", "Pong"): [5],
    }
    for (method, env), values in scores.items():
        for seed, score in enumerate(values):
            run = {"method": method, "env": env, "seed": seed}
            write_run(tmp_path / f"{env}-{method}{seed}", [score / 2, score], **run)
    write_run(tmp_path / "copy", [0, 0], method="rnd", env="Qbert", kappa=3)
    out = plot(tmp_path, "--aggregate=iqm", "--threshold=4")

    def cells(name, *columns):
        return {row["Method"]: [row[x] for x in columns] for row in read_csv(out / name)}

    # Scaled, the middle runs are 0.6, 0.7, 0.8, 0.9 for blade, and 0.1, 0.2, 0.3, 0.3 for rnd.
    table = cells("table.csv", "Pong", "Qbert", "Qbert: n", "All tasks")
    assert [float(x) for x in table["blade"]] == [5, 850, 4, 0.75]
    assert [float(x) for x in table["rnd"]] == pytest.approx([2.5, 200, 4, 0.225], abs=0.0051)
    assert table["icm"] == ["5.00", "", "", ""]
    # blade wins 11.5 of 16 pairs in Pong, and all in Qbert.
    chances = cells("probability.csv", "blade", "rnd")
    assert (chances["blade"], chances["rnd"]) == (["", "0.86"], ["0.14", ""])
    steps = cells("steps.csv", "Pong", "Qbert")
    assert steps["blade"] == ["200 (3 of 4)", "100 (4 of 4)"]
    assert steps["rnd"] == ["never (1 of 4)", "100 (3 of 4)"]
    seeds = "| Pong | blade | 0; 1; 2; 3 | 0; 4.00; 6.00; 10.0 | never; 200; 200; 100 |"
    assert seeds in (out / "seeds.md").read_text()
    finals = read_csv(out / "final.csv")
    assert len(finals) == 18
    assert [row["frames_to_threshold"] for row in finals[:4]] == ["", "200", "200", "100"]
    assert "Unfinished runs: 17 of 17." in (out / "table.tex").read_text()
    assert Image.open(out / "tasks.png").width == 2100


def test_any_metric_over_a_window_and_tasks_of_one_scale(tmp_path):
    for noise, values in {"none": [9, 1, 3], "sticky": [9, 5, 7]}.items():
        rows = [{"frames": 100 * n, "kl": x} for n, x in enumerate(values, start=1)]
        write_rows(tmp_path / noise, rows, noise=noise)
    write_run(tmp_path / "without", [1], noise="pixel")
    out = plot(tmp_path, "--metric=kl", "--window=200", "--normalise=none")
    assert "| blade | 2.00, n=1 | 6.00, n=1 |  | 4.00, n=2 |" in (out / "table.md").read_text()
    assert [row["kl"] for row in read_csv(out / "final.csv")] == ["2", "6", ""]


def test_names_that_users_chose_stay_text(tmp_path):
    write_run(tmp_path / "=1+1", [1, 2], method="<script>$\\oops$")
    write_run(tmp_path / "<img src=x>", [3], method="@SUM(A1)", noise="sticky")
    out = plot(tmp_path)
    page = (out / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;img src=x&gt;" in page
    assert page.count("<img") == page.count('src="data:image/png') == 3
    table = [(x["run"], x["method"], x["eval_score"]) for x in read_csv(out / "final.csv")]
    assert table == [("<img src=x>", "'@SUM(A1)", "3"), ("'=1+1", "<script>$\\oops$", "2")]
    assert len(list(out.glob("*.pdf"))) == len(list(out.glob("*.png"))) == 3


@pytest.mark.filterwarnings("error::UserWarning")
def test_odd_names_each_get_their_own_files(tmp_path):
    not_utf8 = os.fsdecode(b"caf\xe9")
    names = ["$\\foo$", "foo", not_utf8, "é" * 250]
    for seed, name in enumerate(names):
        folder = tmp_path / f"{not_utf8}{seed}{'x' * 240}"
        write_maze(folder, maze_file=f"{name}.txt", method=not_utf8)
    out = plot(tmp_path)
    assert len(list(out.glob("*-curves.png"))) == len(list(out.glob("*-maps.pdf"))) == len(names)


def test_a_map_that_does_not_fit_its_world_is_left_out(tmp_path, messages):
    write_maze(tmp_path / "good")
    write_maze(tmp_path / "short", visits=[1], seed=1)
    write_maze(tmp_path / "empty", visits=[0] * 4, method="rnd")
    write_run(tmp_path / "atari", [1], progress={"first_visit": [5, 5]})
    out = plot(tmp_path)
    assert [path.name[:4] for path in out.glob("*-maps.png")] == ["maze"]
    assert "short: visits in its progress.json has 15 entries, and needs 18." in messages.text
    assert "atari: first_visit" in messages.text


@pytest.mark.parametrize("draw", [figures.maze_story, lambda x: figures.exploration_maps("", x)])
def test_maps_are_fit_for_print(tmp_path, draw):
    write_maze(tmp_path / "a", visits=(4, 2, 1, 1), reward=1)
    write_maze(tmp_path / "b", visits=(1, 1, 2, 0), reward=3, method="rnd")
    figure = draw(list(groups_in(tmp_path).values()))
    pdf = figures.encode(figure, "pdf")
    assert b"/Type3" not in pdf
    assert b"/FontFile2" in pdf
    drawn, page = figure.get_tightbbox(), figure.bbox_inches
    assert (drawn.min >= page.min).all()
    assert (drawn.max <= page.max).all()
    ours, theirs, *_ = (axes for axes in figure.axes if axes.images)
    # Half of all steps has one colour in both.
    np.testing.assert_equal(
        *(x.images[0].get_array()[1, n].data for x, n in ((ours, 1), (theirs, 3)))
    )
    start, door = ours.lines
    assert start.get_xydata().tolist() == [[1, 1]]
    assert (door.get_label(), *sorted({*door.get_xdata()})) == ("Lane of a random door", 1.5, 3.5)


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--metric=eval_scor", "Did you mean eval_score? They have episode_return, episodes,"),
        ("--aggregate=median", "Use mean or iqm."),
        ("--threshold=nan", "Use a finite number."),
        ("--window=0", "Use 1 or more."),
        ("--hold=5", "need --threshold"),
    ],
)
def test_bad_flags_get_one_line(tmp_path, capsys, flag, message):
    write_run(tmp_path / "a", [1])
    assert main.run(["plot", f"--workdir={tmp_path}", flag]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_folder_without_runs_is_refused(tmp_path, capsys):
    assert main.run(["plot", f"--workdir={tmp_path}"]) == 2
    assert "no run" in capsys.readouterr().err
