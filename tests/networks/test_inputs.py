import functools

import jax
import numpy as np

from blade_tpu.networks import inputs
from blade_tpu.spaces.observations import Part
from blade_tpu.types import AXIS
from tests.support import assert_close

RNG = np.random.default_rng(0)


def fitted(part, batches):
    """Each batch is [devices, T, B, ...]."""
    update = jax.vmap(functools.partial(inputs.updated, part), (None, 0), axis_name=AXIS)
    statistics = inputs.initial(part)
    for batch in batches:
        statistics = jax.tree.map(lambda x: x[0], update(statistics, batch))
    return statistics


def test_a_vector_of_any_scale_gets_the_statistics_of_all_batches_and_devices():
    drift = np.arange(6).reshape(3, 2, 1, 1, 1)
    values = np.float32(
        (RNG.normal(size=(3, 2, 5, 4, 4)) + drift) * [1e-9, 1, 1e9, 0] + [0, 1e4, 0, 3]
    )
    part, rows = Part.of_shape((4,)), values.reshape(-1, 4)
    standard = inputs.prepared(part, fitted(part, values), rows, np.float32)
    assert_close([standard.mean(0), standard.std(0)], [np.zeros(4), np.array([1, 1, 1, 0])], 2e-3)


def test_a_small_bright_thing_on_a_still_image_is_not_clipped():
    part, frames = Part.of_shape((30, 30, 1)), np.full((1, 1, 20, 5, 30, 30, 1), 40, np.uint8)
    frames[0, 0, :2, 0, 3, 3, 0] = [140, 240]
    standard = inputs.prepared(part, fitted(part, frames), frames[0, 0, :3, 0], np.float32)
    assert_close(standard[:, 3, 3, 0], np.array([97, 197, -3]) / 19.7, 1e-4)


def test_codes_are_one_hot_and_values_between_and_beyond_them_stay_apart():
    part = Part("grid", (1, 4, 1), codes=3)
    numbers = inputs.prepared(
        part, None, np.float32([1, 0.25, 2, 6]).reshape(1, 1, 4, 1), np.float32
    )
    expected = [[0, 1, 0], [0.75, 0.25, 0], [0, 0, 1], [0, 0, 1 + np.log(5)]]
    assert_close(numbers[0, 0], np.array(expected))
