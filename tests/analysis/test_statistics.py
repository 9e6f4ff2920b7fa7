"""Statistics and their digits, against cases worked on paper."""

import numpy as np
import pytest

from blade_tpu.analysis import statistics, tables
from blade_tpu.analysis.statistics import Estimate


def arrays(*lists):
    return [np.array(values, float) for values in lists]


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[1000, 1, 2, 3, 4, 5, 6, -50]], 3.5),
        ([[0, 1, 2, 6, 100]], 3),
        ([[0, 1, 8]], 3),
        ([[0, 1, 2, 3], [4, 9, 20, 30]], 4.5),
    ],
)
def test_the_iqm_drops_a_quarter_at_each_end(samples, expected):
    assert statistics.iqm(*arrays(*samples)) == expected


def test_the_mean_weighs_tasks_and_not_runs():
    assert statistics.mean(*arrays([0, 0, 0], [1])) == 0.5


def test_the_interval_is_the_percentiles_of_all_resamples():
    # A resample has k ones, with k binomial(4, 1/4). Its IQM is 0 for k < 2, and 1 for k > 2,
    # which has a chance of 13/256. Its mean is 1 with a chance of only 1/256.
    (sample,) = arrays([0, 0, 0, 1])
    assert statistics.over_seeds("iqm", sample) == (0, 0, 1, 4)
    assert statistics.bootstrap(statistics.mean, [sample]) == (0.25, 0, 0.75, 4)


def test_resamples_never_move_a_run_to_another_task():
    assert statistics.bootstrap(statistics.iqm, arrays([0] * 4, [8] * 4)) == (4, 4, 4, 8)


def test_intervals_repeat_and_a_curve_has_them_at_each_point():
    curve = np.random.default_rng(1).random((3, 7))
    band = statistics.over_seeds("iqm", curve)
    points = [statistics.over_seeds("iqm", seeds)[:3] for seeds in curve]
    np.testing.assert_allclose(np.transpose(band[:3]), points)


@pytest.mark.parametrize("aggregate", ["mean", "iqm"])
def test_one_seed_gives_no_interval(aggregate):
    np.testing.assert_equal(statistics.over_seeds(aggregate, np.ones(1)), (1, np.nan, np.nan, 1))


def test_the_chance_of_a_win_counts_ties_half_and_averages_tasks():
    first = arrays([1, 2, 5], [2, 3])  # Of six pairs, two are won and one is tied.
    assert statistics.win_chance(*first) == 2.5 / 6
    assert statistics.win_chance(*first, *arrays([900], [100])) == (2.5 / 6 + 1) / 2


def test_a_task_is_scaled_by_its_worst_and_best_run():
    scaled = statistics.normalised({"a": np.array([-10, 0]), "b": np.array([30])})
    np.testing.assert_equal(scaled, {"a": [0, 0.25], "b": [1]})
    np.testing.assert_equal(statistics.normalised({"a": np.full(2, 7)}), {"a": [0.5, 0.5]})


@pytest.mark.parametrize(
    ("numbers", "shown"),
    [
        ((95.123, 82.4, 100), ["95", "82", "100"]),
        ((0.97612, 0.9191, 0.9958), ["0.976", "0.919", "0.996"]),
        ((2461.7, 1210, 3987), ["2500", "1200", "4000"]),
        ((-0.001, -1.26, 1.3), ["0.0", "-1.3", "1.3"]),
        ((0.1 + 0.2, 0.3, 0.1 + 0.2), ["0.300"] * 3),
        ((0, 0, 0), ["0"] * 3),
        ((12.3456, np.nan, np.nan), ["12.3", "", ""]),
    ],
)
def test_digits_stop_where_the_seeds_disagree(numbers, shown):
    assert tables.digits(Estimate(*numbers, 3)) == shown
