"""What every registered method must do. A new one is tested here with no edit."""

import functools

import jax
import numpy as np
import optax
import pytest

from blade_tpu.acting.host_collector import split_batch
from blade_tpu.config import registry
from blade_tpu.spaces.actions import Continuous
from blade_tpu.spaces.observations import Part
from blade_tpu.types import AXIS, EnvSpec
from tests.support import (
    ROOT,
    alone,
    assert_close,
    learner_and_state,
    random_batch,
    rows,
    saved_state,
    tiny,
    train,
    updated,
)

CASES = {name: {"method": name} for name in registry.BUILT_IN["method"]} | {
    "plugin": {"method": "elliptical", "plugin": str(ROOT / "examples/elliptical.py")},
    "damping": {"episodic_memory": 8},
    "replay": {"method": "blade_plus", "passes": 3, "replay_sequences": 2, "barrier_weight": 0.1},
}


@pytest.fixture(params=CASES)
def settings(request):
    return CASES[request.param] | {"regime": "mixed"}


def test_nothing_crosses_an_episodes_boundary(settings):
    config = tiny(**settings)
    learner, state = learner_and_state(config)
    state = updated(learner, state, [random_batch(config, 1)], 1)[0]  # It has statistics now.
    score = functools.partial(learner.curiosity, training=False)

    def rewards(earlier, batch):
        memories = alone(score, state.params, state, earlier)[1].memory
        return alone(score, state.params, state, batch, memories)[1].reward[:, 0]

    batch = random_batch(config)  # Sequence 0 ends at time 2 and starts again at time 3.
    before = rewards(random_batch(config, 2), batch)
    batch.steps.observation[:3, 0] ^= 0xFF
    batch.previous_action[:3, 0] = 4 - batch.previous_action[:3, 0]
    after = rewards(random_batch(config, 3), batch)
    assert before[2] == after[2] == 0
    assert_close(after[3:], before[3:])
    assert config.method == "none" or (before[:2] != after[:2]).all()


def test_devices_do_not_matter(settings):
    config = tiny(**settings)
    batches = [random_batch(config, seed) for seed in range(2)]
    batches[1].steps.first[:, 3] = True  # One device's whole share is masked.
    learner, state = learner_and_state(config)
    # Adam's first moment holds the gradients. Its step is only their sign at first, so start warm.
    warm = optax.tree.set(state.optimiser, nu=optax.tree.full_like(state.params, 1e-4))
    state = state.replace(optimiser=warm)
    assert_close(updated(learner, state, batches, 4), updated(learner, state, batches, 1), 1e-4)


def test_a_resume_is_exact(settings, tmp_path):
    settings |= {"num_envs": 8, "noise": "sticky"}
    for name, updates in ("resumed", 3), ("resumed", 6), ("straight", 6):
        train(tmp_path / name, updates, **settings)
    assert_close(saved_state(tmp_path / "resumed"), saved_state(tmp_path / "straight"), 0)
    is_curious = rows(tmp_path / "resumed")[-1]["intrinsic_reward_raw"] != 0
    assert is_curious == (settings.get("method") != "none")


def test_it_takes_continuous_actions_and_several_parts_on_any_devices(settings):
    config = tiny(**settings, inputs="standardised", reward_norm="centred", torso="mlp")
    parts = Part("grid", (3, 3, 2), np.uint8, "map", codes=4), Part("vector", (2,), name="speed")
    spec, rng = EnvSpec(parts, Continuous((-1, 0), (1, 5), (2,))), np.random.default_rng(0)
    learner, state = learner_and_state(config, spec)
    batch, leading = random_batch(config), (config.sequence_length + 1, config.batch_size)
    seen = {x.name: rng.integers(4, size=(*leading, *x.shape)).astype(x.dtype) for x in parts}
    batch = batch.replace(
        steps=batch.steps.replace(observation=seen),
        previous_action=np.float32(rng.normal(size=(*leading, 2))),
        logits=batch.logits[..., :4],
    )
    sharded = jax.jit(jax.vmap(learner.gradients, (None, 0), axis_name=AXIS))
    by_params, (after, _, _) = sharded(state, split_batch(batch, 4))
    whole = alone(learner.gradients, state, batch)
    assert_close(jax.tree.map(lambda x: x[3], (by_params, after)), (whole[0], whole[1][0]), 1e-3)
    assert min(optax.tree.norm(x) for x in whole[0].agent["encoder"]["torso"].values()) > 0


def test_zero_latents_stay_finite_and_rewards_carry_no_gradient(settings):
    config = tiny(**settings)
    batch, (learner, state) = random_batch(config), learner_and_state(config)
    zeros = jax.tree.map(np.zeros_like, state)
    flat = state.replace(
        params=zeros.params.replace(multipliers=state.params.multipliers), explorer=zeros.explorer
    )
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(alone(learner.gradients, flat, batch)))
    reward = jax.grad(lambda params: learner.curiosity(params, state, batch)[1].reward.sum())
    assert optax.tree.norm(alone(reward, state.params)) == 0
