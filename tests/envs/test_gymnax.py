import functools
import sys

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import struct
from gymnax.environments import spaces

import blade_tpu
from blade_tpu.acting import device_collector
from blade_tpu.acting.actor import Actor
from blade_tpu.envs import catalog, device
from blade_tpu.errors import InputError
from blade_tpu.training import assembly
from tests.support import assert_close, devices, learner_and_state, saved_state, tiny, train

OWN = f"gymnax:{__name__}:Ledge"
CRAFTAX = "gymnax:Craftax-Classic-Symbolic-v1"
STAY, WALK = range(2)


@struct.dataclass
class LedgeParams:
    max_steps_in_episode: int = 4
    pay: float = 1.0


class Ledge:
    """Its `done` includes the time limit, and its state has all that a checkpoint dislikes."""

    default_params = LedgeParams()

    def __init__(self, length=3):
        self.length = length

    def action_space(self, params):
        return spaces.Discrete(2)

    def observation_space(self, params):
        return spaces.Dict({"x": spaces.Box(0, 9, (1,)), "side": spaces.Discrete(2)})

    def _seen(self, state):
        return {"x": jnp.array([state["x"]]), "side": jax.random.randint(state["key"], (), 0, 2)}

    def reset_env(self, key, params):
        state = {"x": 0, "time": 0, "key": key, "best": -jnp.inf, "gap": jnp.nan, "moved": False}
        return self._seen(state), state

    def step_env(self, key, state, action, params):
        x, time = state["x"] + 1.5 * action, state["time"] + 1
        state = state | {"x": x, "time": time, "moved": action > 0}
        state["key"] = jax.random.split(state["key"])[0]
        done = (x >= self.length) | (time >= params.max_steps_in_episode)
        return self._seen(state), state, params.pay * action, done, {}


def made(env, **settings):
    config = assembly.checked(blade_tpu.Config(env=env, **settings))
    return config.family(config)


def play(env, actions):
    """One environment's episode and time step after each action."""

    def step(episodes, action):
        episodes = device.advance_all(env, episodes, action[None], keys)
        one = jax.tree.map(lambda x: x[0], episodes)
        return episodes, (one, device.timestep(env, one))

    keys = jax.random.PRNGKey(0)[None]
    first = jax.vmap(lambda key: device.start(env, key, env.episode_steps))
    return jax.device_get(jax.jit(lambda x: jax.lax.scan(step, first(keys), x)[1])(actions))


@pytest.mark.parametrize(
    ("actions", "is_game_over"),
    [([STAY, STAY, STAY, WALK], False), ([STAY, STAY, WALK, WALK], True), ([WALK, WALK], True)],
)
def test_an_episode_ends_on_its_last_observation_and_the_limit_is_no_game_over(
    actions, is_game_over
):
    steps, end = play(made(OWN), np.array([*actions, WALK]))[1], len(actions) - 1
    assert np.flatnonzero(steps.last).tolist() == [end]
    assert steps.terminal[end] == is_game_over
    assert steps.observation["x"][end:, 0].tolist() == [1.5 * sum(actions), 0]
    assert steps.first[-1]


def test_arguments_reach_the_constructor_and_the_parameters_and_a_typed_limit_lengthens():
    env = made(OWN, env_kwargs={"length": 99, "pay": 0.5}, episode_steps=7)
    steps = play(env, np.full(7, WALK))[1]
    assert steps.last.tolist() == [False] * 6 + [True]
    assert (steps.score[-1], steps.terminal[-1]) == (3.5, False)
    assert made(OWN, env_kwargs={"max_steps_in_episode": 9}).episode_steps == 9


def test_the_idle_action_pauses():
    env = made(OWN)
    steps = play(env, np.array([WALK, env.spec(env.config).idle_action]))[1]
    assert_close(*(jax.tree.map(lambda x, t=t: x[t], steps.observation) for t in (0, 1)), 0)
    assert steps.reward.tolist() == [1, 0]


def test_pendulum_follows_gymnax():
    torques, env = np.float32([[2], [-1], [0.5]]), made("gymnax:Pendulum-v1")
    steps, (own, params) = play(env, torques)[1], gymnax.make("Pendulum-v1")
    key = jax.random.fold_in(jax.random.key(0), 1)
    state = own.reset(key, params)[1]
    for time, torque in enumerate(torques):
        seen, state, reward, *_ = own.step(key, state, torque, params)
        assert_close((steps.observation[time], steps.reward[time]), (seen, reward))
    assert (env.episode_steps, env.spec(env.config).actions.high) == (200, (2,))


def test_only_ended_episodes_are_reset_and_as_they_would_be_alone():
    env, keys = made(OWN), jax.random.split(jax.random.PRNGKey(0), 4)
    episodes = jax.vmap(functools.partial(device.start, env))(keys[::-1], np.array([0, 4, 0, 4]))
    inputs, resets, reset = (episodes, np.full(4, WALK), keys), [], env.reset
    expected = jax.jit(jax.vmap(functools.partial(device.advance, env)))(*inputs)

    def counted(key):
        jax.debug.callback(resets.append, key)
        return reset(key)

    env.reset = counted
    assert_close(jax.jit(functools.partial(device.advance_all, env))(*inputs), expected, 0)
    jax.effects_barrier()
    assert len(resets) == 2


def test_a_resume_is_exact(tmp_path):
    for name, updates in ("resumed", 1), ("resumed", 3), ("straight", 3):
        train(tmp_path / name, updates, env=OWN, method="none", noise="sticky")
    assert_close(saved_state(tmp_path / "resumed"), saved_state(tmp_path / "straight"), 0)
    assert len(blade_tpu.load(tmp_path / "resumed").evaluate(2)["scores"]) == 2


@pytest.mark.parametrize(
    ("name", "noise"), [("Breakout-MinAtar", "tv"), ("Pendulum-v1", "gaussian")]
)
def test_four_devices_collect_what_one_does_and_it_lowers_for_a_tpu(name, noise):
    config = tiny(env=f"gymnax:{name}", method="none", noise=noise, episode_steps=4)
    learner, state = learner_and_state(config, catalog.spec(config))
    walkers = device_collector.initial_walkers(actor := Actor(learner.agent))

    def collect(group):
        collector = device_collector.DeviceCollector(actor, group, walkers)
        batch, _ = collector.collect(group.replicate(state.target_params), 0)
        return jax.tree.map(lambda x: np.concatenate(np.asarray(x), 1), batch.steps)

    one, four = collect(devices(1)), collect(devices(4))
    assert_close(four, one, 1e-4)
    assert one.last.argmax(0).tolist() == [4] * 4  # No first episode is shortened.
    roll_out = jax.jit(functools.partial(device_collector.roll_out, actor))
    exported = jax.export.export(roll_out, platforms=["tpu"])(state.target_params, walkers)
    assert "callback" not in exported.mlir_module()


@pytest.mark.parametrize(("name", "shape"), [("Breakout-MinAtar", (10, 10)), ("Catch-bsuite", ())])
def test_a_screen_is_the_environments_own_figure_or_else_its_grid(name, shape):
    env = made(f"gymnax:{name}")
    screen = env.render(jax.device_get(jax.jit(env.reset)(jax.random.PRNGKey(0))))
    assert env.spec(env.config).main.kind == "grid"
    assert (screen.dtype, screen.shape[2], screen.std() > 0) == (np.uint8, 3, True)
    assert screen.shape[:2] == shape if shape else min(screen.shape[:2]) > 100


def test_craftax_has_places_a_no_op_and_a_limit_that_is_no_game_over():
    env = made(CRAFTAX, env_kwargs={"map_size": [16, 16], "max_timesteps": 3})
    spec, steps = env.spec(env.config), play(env, np.array([0, 1, 0, 0]))[1]
    assert (spec.idle_action, spec.counts_places, spec.main.shape) == (0, True, (1345,))
    assert steps.place.tolist() == [8 * 16 + 8, 8 * 16 + 7, 8 * 16 + 7, 8 * 16 + 8]
    assert steps.last.tolist() == [False, False, True, False]
    assert not steps.terminal.any()


@pytest.mark.parametrize(
    ("name", "arguments", "cause"),
    [
        ("Cartpole-v1", {}, "unknown.*CartPole-v1"),
        ("Craftax-Classic-Symbolic", {}, "unknown.*Craftax-Classic-Symbolic-v1"),
        ("CartPole-v1", {"gravty": 1}, "--env_kwargs"),
        ("CartPole-v1", {"gravity": "low"}, "--env_kwargs"),
        ("DeepSea-bsuite", {"sise": 1}, "--env_kwargs.*sise"),
        ("no_such_module:make", {}, "cannot import no_such_module"),
        ("builtins:dict", {}, "dict has no default_params"),
    ],
)
def test_bad_input_gets_one_line(name, arguments, cause):
    with pytest.raises(InputError, match=cause) as caught:
        made(f"gymnax:{name}", env_kwargs=arguments)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("Acrobot-v1", "gymnax", "gymnax"), ("Craftax-Pixels-v1", "craftax.craftax_env", "craftax")],
)
def test_a_missing_package_names_its_extra(name, module, extra, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=f"{extra} extra"):
        made(f"gymnax:{name}")
