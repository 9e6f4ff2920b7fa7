import functools

import haiku as hk
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from blade_tpu.config import Config
from blade_tpu.explorers import world_model
from blade_tpu.networks import dense, inputs, kernels
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.encoder import Encoder
from blade_tpu.networks.gru import GRU
from blade_tpu.spaces.actions import Discrete
from blade_tpu.spaces.observations import Part
from blade_tpu.training import assembly
from blade_tpu.types import EnvSpec
from tests.support import SPEC, alone, assert_close, learner_and_state, random_batch, tiny

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def value_and_gradients(function, *arguments):
    def both(*arguments):
        value, pull_back = jax.vjp(function, *arguments)
        return value, pull_back(jnp.sin(jnp.arange(value.size)).reshape(value.shape))

    return jax.jit(both)(*arguments)


def assert_same_function(first, second, *arguments, tolerance=5e-5):
    assert_close(
        value_and_gradients(first, *arguments), value_and_gradients(second, *arguments), tolerance
    )


@pytest.mark.parametrize(
    ("width", "inputs", "outputs"),
    [(8, 1, 16), (6, 1, 16), (6, 16, 16), (5, 16, 16), (6, 16, 32), (5, 32, 32)],
)
def test_the_cpus_padded_convolution_is_xlas(width, inputs, outputs):
    arguments = normal(2, 7, width, inputs), normal(3, 3, inputs, outputs) / 10
    assert_same_function(kernels.CPU.conv_same, kernels.PLAIN.conv_same, *arguments)


@pytest.mark.parametrize(("taps", "stride"), [(8, 4), (4, 2), (3, 1)])
def test_the_cpus_strided_convolution_is_xlas(taps, stride):
    pair = (lambda x, w, k=k: k.conv_valid(x, w, stride) for k in (kernels.CPU, kernels.PLAIN))
    assert_same_function(*pair, normal(2, 21, 16, 3), normal(taps, taps, 3, 5) / 10)


@pytest.mark.parametrize("shape", [(8, 6), (7, 9), (6, 5), (1, 2)])
def test_the_cpus_max_pool_is_xlas_even_with_ties(shape):
    assert_same_function(
        kernels.CPU.max_pool, kernels.PLAIN.max_pool, np.round(normal(2, *shape, 3))
    )


@pytest.mark.parametrize("chosen", [kernels.CPU, kernels.PLAIN], ids=["cpu", "plain"])
def test_standardising_is_haikus_group_norm(chosen):
    norm = hk.transform(lambda x: hk.GroupNorm(1, create_scale=False, create_offset=False)(x))
    assert_same_function(
        chosen.standardise, functools.partial(norm.apply, {}, None), normal(2, 5, 4, 3) + 1
    )


def test_matmul_has_the_plain_gradient():
    assert_same_function(dense.matmul, jnp.matmul, normal(2, 3, 4), normal(4, 5))


@pytest.mark.parametrize("torso", ["resnet", "nature"])
def test_encoders_agree_across_back_ends_and_keep_frames_apart(torso):
    config, spec = (
        tiny(env="Pong", torso=torso, precision="float32"),
        EnvSpec((36, 40, 1), Discrete(3)),
    )
    params = learner_and_state(config, spec)[1].params.agent["encoder"]
    frames = RNG.integers(0, 256, (3, 3, 36, 40, 1), np.uint8)
    cpu, plain = (Encoder(config, spec, Backend.of(config, x)).apply for x in ("cpu", "tpu"))
    pair = (functools.partial(apply, observations=frames) for apply in (cpu, plain))
    assert_same_function(*pair, params, tolerance=2e-4)
    assert_close(
        jax.jit(plain)(params, frames)[1, 2], jax.jit(plain)(params, frames[1, 2:])[0], 1e-4
    )


def test_the_chunked_world_model_has_the_plain_gradients(monkeypatch):
    monkeypatch.setattr(world_model, "_CHUNK_ACTIVATIONS", 400)  # Two chunks of two sequences.
    config = tiny(precision="float32")
    state, batch = learner_and_state(config)[1], random_batch(config)
    cpu, plain = (assembly.build_learner(config, name, SPEC) for name in ("cpu", "tpu"))
    assert_close(alone(cpu.gradients, state, batch), alone(plain.gradients, state, batch))


def test_bfloat16_is_close_and_leaves_the_state_in_float32():
    config = tiny(precision="bfloat16")
    (learner, state), batch = learner_and_state(config), random_batch(config)
    exact = learner_and_state(tiny())[0]
    rewards = [alone(x.curiosity, state.params, state, batch)[1].reward for x in (learner, exact)]
    assert 0 < np.abs(rewards[0] - rewards[1]).max() < 0.05 * rewards[1].max()
    after = jax.eval_shape(
        jax.vmap(learner.update, None, axis_name="devices", axis_size=1), state, batch
    )
    assert jnp.bfloat16 not in {x.dtype.type for x in jax.tree.leaves(after)}


def test_the_gru_is_haikus():
    def ours(inputs, state):
        gru = GRU(4, "gru")
        return gru.step(state, gru.project(inputs))

    w_i, w_h, b, inputs, state = (
        normal(3, 12),
        normal(4, 12),
        normal(12),
        normal(2, 3),
        normal(2, 4),
    )
    params = {
        "gru": {"input_w": w_i, "input_b": b, "gate_w": w_h[:, :8], "candidate_w": w_h[:, 8:]}
    }
    theirs = hk.transform(lambda *arguments: hk.GRU(4)(*arguments)[0])
    assert_close(
        hk.transform(ours).apply(params, None, inputs, state),
        theirs.apply({"gru": {"w_i": w_i, "w_h": w_h, "b": b}}, None, inputs, state),
    )


def test_atari_defaults_have_the_papers_sizes():
    learner = assembly.build_learner(Config(env="MontezumaRevenge"), "cpu")
    params = jax.eval_shape(learner.init, jax.random.PRNGKey(0)).params

    def shapes(tree, name):
        return [
            x.shape for path, x in jax.tree.leaves_with_path(tree) if path[-1].key.endswith(name)
        ]

    convolutions = shapes(params.agent["encoder"]["torso"], "_w")
    assert sorted(shape[-1] for shape in convolutions) == [16] * 5 + [32] * 10
    assert shapes(params.agent["encoder"], "latent_w") == [(11 * 11 * 32, 512)]
    assert shapes(params.agent["core"], "input_w") == [(512 + 32, 3 * 256)]
    assert shapes(params.explorer["open_loop"], "input_w") == [(32, 3 * 256)]
    assert sorted(shapes(params.explorer["predictor"], "_w")) == [(256, 512)] + [(512, 512)] * 4
    assert shapes(params.explorer["predictor"], "embeddings") == [(100, 512)]


def test_looking_up_a_grids_bytes_equals_multiplying_out_their_codes():
    part = Part("grid", (3, 4, 2), np.uint8, codes=5)
    encoder = Encoder(tiny(torso="cells"), EnvSpec((part,), Discrete(2)), Backend.of(tiny(), "cpu"))
    encoder = encoder.seeing(inputs.initial(part).replace(mean=RNG.random((3, 4, 10), np.float32)))
    params, grids = encoder.init(jax.random.PRNGKey(0)), RNG.integers(7, size=(6, 3, 4, 2))
    looked_up, multiplied = (
        value_and_gradients(lambda p, x=x: encoder.apply(p, x), params)
        for x in (np.uint8(grids), np.float32(grids))
    )
    assert_close(looked_up, multiplied, 1e-4)
