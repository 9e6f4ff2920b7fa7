"""Reading runs, grouping them, and measuring each."""

import numpy as np
import pytest

import blade_tpu
from blade_tpu.analysis import curves, measures, runs, tasks
from blade_tpu.analysis.measures import Analysis
from blade_tpu.storage import files
from tests.analysis.made_up import groups_in, write_rows, write_run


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
    grid, band = curves.band(groups["blade kappa=10"], "eval_score", "mean")
    assert [x[-1] for x in (grid, band.value, band.low, band.high)] == [200, 20, 10, 30]


def test_a_variant_has_one_label_in_all_tasks(tmp_path):
    write_run(tmp_path / "a", [1], kappa=3)
    write_run(tmp_path / "b", [1], kappa=10)
    write_run(tmp_path / "c", [1], kappa=3, noise="sticky")
    groups = runs.group(runs.find(files.folder_path(tmp_path)))
    assert [group.label for group in groups] == ["blade kappa=3", "blade kappa=10", "blade kappa=3"]
    assert [task.name for task in tasks.sort(groups)] == ["noise none", "noise sticky"]


def test_of_a_repeated_seed_only_the_longest_run_counts(tmp_path, messages):
    write_run(tmp_path / "a", [1], method="rnd", kappa=1)
    write_run(tmp_path / "b", [1, 2], method="rnd", kappa=3)
    write_run(tmp_path / "c", [5], method="rnd", seed=1)
    group = groups_in(tmp_path)["rnd"]
    assert [[run.name for run in x] for x in (group.runs, group.copies)] == [["b", "c"], ["a"]]
    assert "Not counting a: it repeats the seed of b." in messages.text


@pytest.mark.parametrize(
    "line", ["", "{}", "[]", "{", '{"frames": -1}', '{"frames": "1"}', '{"frames": 1, "kl": [1]}']
)
def test_a_run_with_a_damaged_row_is_left_out(tmp_path, messages, line):
    write_run(tmp_path / "a", [1])
    write_run(tmp_path / "b", [1], method="rnd")
    (tmp_path / "b/metrics.jsonl").write_text(f'{{"frames": 1}}\n{line}\n')
    assert list(groups_in(tmp_path)) == ["blade"]
    assert "line 2" in messages.text


def test_read_gives_every_row_with_its_settings(tmp_path):
    write_rows(tmp_path / "a", [{"frames": 1, "kl": 0.5}, {"frames": 2, "own": 7}], frames=9)
    write_rows(tmp_path / "b/c", [{"frames": 3}], env="maze", method="rnd", random_doors=(1, 3))
    table = blade_tpu.read(tmp_path)
    shown = ["run", "frames", "frames_setting", "kl", "own", "method", "kappa", "random_doors"]
    assert table[shown].astype(object).fillna("").to_numpy().tolist() == [
        ["a", 1, 9, 0.5, "", "blade", 10, ""],
        ["a", 2, 9, "", 7, "blade", 10, ""],
        ["b/c", 3, 2_000_000, "", "", "rnd", "", "1,3"],
    ]
    assert table["task"][0] == "MontezumaRevenge, noise none, mixed"


@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"regime": "mixed"}, "eval_score"),
        ({"regime": "intrinsic"}, "rooms_total"),
        ({"env": "Pong", "regime": "intrinsic"}, "places_per_episode"),
        ({"env": "maze", "regime": "mixed", "maze_layout": "#@$#"}, "eval_score"),
        ({"env": "maze", "regime": "intrinsic", "maze_layout": "#@$#"}, "rooms_per_episode"),
        ({"env": "maze", "regime": "mixed", "maze_layout": "#@.#"}, "rooms_per_episode"),
    ],
)
def test_tasks_are_judged_by_the_papers_measures(tmp_path, settings, metric):
    row = {"frames": 1, "eval_score": 1, "places_per_episode": 3}
    write_rows(tmp_path / "a", [row], **settings)
    assert tasks.key_metric(list(groups_in(tmp_path).values())) == metric


def test_means_weigh_rows_by_their_episodes(tmp_path):
    run = write_run(tmp_path / "a", [2, 8, 0, 14])
    series = measures.series(run, "episode_return", points=2)
    np.testing.assert_array_equal(series, [[200, 400], [3, 4]])
    finals = {
        x: measures.final(run, x, 200) for x in ("episode_return", "eval_score", "rooms_total")
    }
    assert finals == {"episode_return": (3 * 0 + 4 * 7) / 7, "eval_score": 7, "rooms_total": 4}
    assert measures.final(run, "eval_score") == 14


def returns(folder, values, episodes=None, frames=None):
    frames = frames or [100 * n for n in range(1, len(values) + 1)]
    rows = [
        {"frames": at, "episodes": count} | ({"episode_return": value} if count else {})
        for at, count, value in zip(frames, episodes or [10] * len(values), values, strict=True)
    ]
    return write_rows(folder / "run", rows)


def test_a_row_that_an_update_made_late_belongs_to_the_window_it_closes(tmp_path):
    # With --log_frames=250, updates of 100 frames log at these frames.
    run = returns(tmp_path, [0, 0, 1, 0], frames=[300, 500, 800, 1000])
    asked = Analysis(threshold=1, window=250)
    assert measures.frames_to_threshold(run, "episode_return", asked) == 750
    assert measures.final(run, "episode_return", 250) == 0
    assert not measures.is_sparse(run, 250)
    assert measures.is_sparse(run, 100)


@pytest.mark.parametrize(
    ("values", "episodes", "rules", "expected"),
    [
        ([0, 1, 0, 1], None, {}, 200),
        ([0, 0.9, 0.9], None, {}, np.inf),
        ([0, 1, 1, 1], None, {"window": 200}, 400),
        ([0, 0, 1], None, {"window": 200}, np.inf),  # Its second window is not over.
        ([0, 2, 0, 4], [3, 1, 3, 1], {"window": 200}, 400),  # Means of 0.5 and 1.
        ([1, 1, 1], [9, 0, 10], {"window": 100, "min_episodes": 10}, 300),
        ([1, 0.8, 0.9, 1, 1, 0.8, 0], None, {"window": 100, "hold": 2}, 400),
        ([0, 1, 1], None, {"window": 100, "hold": 2}, np.inf),  # It ends too soon to tell.
        ([1, 0, 1], [1, 0, 1], {"window": 100, "hold": 2}, 100),
        ([-10, -10.9, -11], None, {"threshold": -10, "hold": 2}, 100),
        ([0.7] * 3, [1, 1, 1], {"threshold": 0.7, "window": 300}, 300),
    ],
)
def test_frames_to_a_threshold(tmp_path, values, episodes, rules, expected):
    run, asked = returns(tmp_path, values, episodes), Analysis(**{"threshold": 1} | rules)
    assert measures.frames_to_threshold(run, "episode_return", asked) == expected
