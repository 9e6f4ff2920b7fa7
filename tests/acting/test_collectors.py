import contextlib
import functools
import itertools

import jax
import numpy as np
import pytest

from blade_tpu.acting import device_collector
from blade_tpu.acting.actor import Actor
from blade_tpu.acting.evaluation import Evaluator
from blade_tpu.acting.host_actor import Inference
from blade_tpu.acting.host_collector import HostCollector
from blade_tpu.config import Config
from blade_tpu.devices import fetch_replica
from blade_tpu.envs import catalog
from blade_tpu.training import assembly
from blade_tpu.types import AXIS, Batch
from tests.support import TINY_ATARI, assert_close, devices, learner_and_state, random_batch, tiny


def agent_and_params(config):
    learner, state = learner_and_state(config, catalog.spec(config))
    return learner.agent, state.target_params


def collect(config, count, group):
    agent, params = agent_and_params(config)
    actor = Actor(agent)
    if config.family.on_device:
        collector = device_collector.DeviceCollector(
            actor, group, device_collector.initial_walkers(actor)
        )
    else:
        collector = HostCollector(actor, group, 0)
    with contextlib.closing(collector):
        results = [collector.collect(group.replicate(params), step) for step in range(count)]
    return [fetch_replica(batch) for batch, _ in results], [lag for _, lag in results]


@pytest.mark.parametrize(
    "settings",
    [
        {"noise": "actionable"},
        {"noise": "sticky"},
        TINY_ATARI | {"noise": "pixel"},
        {"env": "gym:CartPole-v1"},
        {"env": "gym:Pendulum-v1", "noise": "sticky"},
        {"env": "gym:minigrid:MiniGrid-DoorKey-5x5-v0", "noise": "tv"},
    ],
    ids=str,
)
def test_the_learner_reproduces_the_actors_logits_across_sequences_and_episodes(settings):
    config = tiny(**settings)
    agent, params = agent_and_params(config)
    batches, _ = collect(config, 3, devices(1, 1))

    @jax.jit
    def replay(batch):
        inputs = batch.history, batch.steps.observation, batch.previous_action, batch.steps.first
        seeing = agent.seeing(params["statistics"])
        return agent.logits(params, seeing.unroll(params, *inputs).history[:-1])

    assert batches[1].steps.first[1:-1].any()
    for before, batch in itertools.pairwise(batches):
        assert batch.logits.std(0).min() > 1e-4
        assert_close(replay(batch), batch.logits)
        last = jax.tree.map(lambda x: x[-1], (before.steps, before.previous_action))
        assert_close(jax.tree.map(lambda x: x[0], (batch.steps, batch.previous_action)), last, 0)


@pytest.mark.parametrize(
    ("settings", "lags"), [({}, [0] * 4), ({"env": "gym:CartPole-v1"}, [0, 1, 2, 2])], ids=str
)
def test_groups_take_turns_with_a_fixed_lag(settings, lags):
    batches, measured = collect(tiny(**settings, num_envs=8), 4, devices())
    assert [batch.env_id.tolist() for batch in batches] == [[0, 1, 2, 3], [4, 5, 6, 7]] * 2
    assert measured == lags


def test_first_episodes_in_the_maze_have_different_lengths():
    agent = assembly.build_learner(tiny(num_envs=8, episode_steps=200), "cpu").agent
    limits = device_collector.initial_walkers(Actor(agent)).episode.limit
    assert limits.tolist() == [200, 150, 100, 50, 175, 125, 75, 25]


def test_evaluation_takes_the_first_whole_episode_of_each_environment():
    agent, params = agent_and_params(tiny(env="gym:CartPole-v1", episode_steps=500))
    evaluator = Evaluator(Actor(agent), jax.devices()[0])
    result = evaluator.run(params, 10, step=3)
    sequences = evaluator.sequences(params, 10, step=3)
    last = np.concatenate([next(sequences).steps.last[1:] for _ in range(20)])
    assert result["scores"] == result["episode_steps"] == (last.argmax(0) + 1).tolist()
    assert max(result["scores"]) > min(result["scores"])


def test_the_learner_and_actor_steps_lower_for_a_tpu():
    def lower(function, *arguments):
        module = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments).mlir_module()
        assert "callback" not in module
        return module

    def on_four(tree):
        return jax.tree.map(lambda x: jax.ShapeDtypeStruct((4, *x.shape), x.dtype), tree)

    for method in "blade_plus", "byol_hindsight", "disagreement", "blade":
        config = Config(
            env="MontezumaRevenge", method=method, noise="actionable", batch_size=8, num_envs=32
        )
        learner = assembly.build_learner(config, "tpu")
        agent, key = learner.agent, jax.random.PRNGKey(0)
        state, batch = jax.eval_shape(learner.init, key), random_batch(config, spec=agent.spec)
        module = lower(jax.pmap(learner.update, AXIS), on_four(state), on_four(batch))
        assert all(name in module for name in ("all_reduce", "convolution", "bf16"))

    inference, acting = (
        Inference(Actor(agent)),
        Actor(agent).initial_state(jax.random.split(key, 8)),
    )
    buffers = jax.eval_shape(lambda: inference.blank(acting, 128))
    steps = batch.steps
    assert "ui8" in lower(
        inference.step, state.target_params, acting, buffers, steps.observation[0], steps.first[0]
    )

    learner = assembly.build_learner(tiny(), "tpu")
    roll_out = functools.partial(device_collector.roll_out, actor := Actor(learner.agent))
    params = assembly.state_shapes(learner).target_params
    assert "while" in lower(
        jax.pmap(roll_out), on_four(params), on_four(device_collector.initial_walkers(actor))
    )


@pytest.mark.parametrize("settings", [{"method": "blade_plus"}, {"episodic_memory": 8}])
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_on_a_tpu_float32_is_never_rounded_and_nor_is_the_value_layer(precision, settings):
    config = tiny(**TINY_ATARI, **settings, precision=precision)
    learner = assembly.build_learner(config, "tpu")
    state, batch = assembly.state_shapes(learner), random_batch(config, spec=learner.agent.spec)
    seen = batch.history, batch.steps.observation[0], batch.action[0], batch.steps.first[0]
    update = jax.vmap(learner.update, None, axis_name=AXIS, axis_size=1)
    lines = [
        line
        for f, *inputs in [(update, state, batch), (learner.agent.step, state.target_params, *seen)]
        for line in jax.jit(f)
        .trace(*inputs)
        .lower(lowering_platforms=("tpu",))
        .as_text()
        .split("\n")
        if "stablehlo.dot_general" in line or "stablehlo.convolution" in line
    ]
    rounded = [line for line in lines if "HIGHEST" not in line]
    value_layer = [line for line in lines if f"<{config.head_size}x1xf32>" in line]
    assert value_layer
    assert not set(value_layer) & set(rounded)
    assert bool(rounded) == (precision == "bfloat16")


@pytest.mark.parametrize("env", ["gym:minigrid:MiniGrid-DoorKey-5x5-v0", "gym:Pendulum-v1"])
def test_other_spaces_lower_for_a_tpu(env):
    learner = assembly.build_learner(tiny(env=env, method="blade_plus", noise="gaussian"), "tpu")
    state, actor = assembly.state_shapes(learner), Actor(learner.agent)
    inference, acting = Inference(actor), actor.initial_state(np.zeros((4, 2), np.uint32))
    buffers, first = jax.eval_shape(lambda: inference.blank(acting, 6)), np.ones((7, 4), bool)
    spec = learner.agent.spec
    batch = Batch.of(7, spec, spec.blank(7, 4), spec.actions.noops(7, 4), first)
    update = jax.vmap(learner.update, None, axis_name=AXIS, axis_size=1)
    for function, *arguments in [
        (update, state, batch),
        (
            inference.step,
            state.target_params,
            acting,
            buffers,
            actor.noise.clean.blank(4),
            first[0],
        ),
    ]:
        module = jax.export.export(jax.jit(function), platforms=["tpu"])(*arguments).mlir_module()
        assert "bf16" in module
        assert "callback" not in module
