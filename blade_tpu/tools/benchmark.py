"""Measures one config's speed and memory. Call it in a fresh process."""

import contextlib
import functools
import math
import resource
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from blade_tpu.acting import device_collector, seeds
from blade_tpu.acting.actor import Actor
from blade_tpu.acting.host_actor import HostActor, Inference
from blade_tpu.acting.host_collector import split_batch
from blade_tpu.config import Config
from blade_tpu.devices import Devices
from blade_tpu.envs import atari
from blade_tpu.learning.learner import Learner
from blade_tpu.networks.backend import Backend
from blade_tpu.spaces.actions import Discrete
from blade_tpu.spaces.observations import map_parts
from blade_tpu.training import assembly, placement
from blade_tpu.training.stopwatch import Stopwatch
from blade_tpu.training.trainer import Trainer
from blade_tpu.types import AXIS, Batch, EnvSpec

_MATMUL_SIDE = {"cpu": 1024}


def synthetic_spec(config: Config, learner_only: bool) -> EnvSpec | None:
    """Atari's learner can be timed without the emulator."""
    if not (learner_only and config.family is atari.Atari):
        return None
    frame = EnvSpec(
        (atari.SIDE, atari.SIDE, 1), Discrete(18), centred=config.atari_pixels == "centred"
    )
    return config.components["noise"](config, frame).spec


def _seconds_each(work: Callable[[int], Any], seconds: float) -> float:
    """Times `work(count)` after a warm-up, doubling the count until that lasts long enough."""
    work(1)
    count = 1
    while True:
        started = time.perf_counter()
        work(count)
        elapsed = time.perf_counter() - started
        if elapsed >= seconds / 2:
            return elapsed / count
        count *= max(2, min(int(seconds / elapsed), 50))


def _matmul_rate(config: Config, platform: str) -> float:
    """FLOP/s of one device. On a CPU, one device has all the cores."""
    side = _MATMUL_SIDE.get(platform, 8192)
    matrix, multiply = (
        jnp.ones((side, side), Backend.of(config, platform).dtype),
        jax.jit(jnp.matmul),
    )

    def work(count: int) -> None:
        for _ in range(count):
            multiply(matrix, matrix).block_until_ready()

    return 2 * side**3 / _seconds_each(work, 0.5)


def _synthetic_batch(config: Config, spec: EnvSpec) -> Batch:
    rng, shape = np.random.default_rng(0), (config.sequence_length + 1, config.batch_size)
    frames = map_parts(
        lambda x: rng.integers(0, x.codes or 256, (*shape, *x.shape), np.uint8).astype(x.dtype),
        spec.parts,
    )
    words = rng.integers(2**32, size=math.prod(shape), dtype=np.uint32)
    actions = np.reshape(spec.actions.random(jnp.asarray(words)), (*shape, *spec.actions.shape))
    return Batch.of(config.history_size, spec, frames, actions, rng.random(shape) < 0.002)


def flops_per_step(config: Config, spec: EnvSpec, acting: bool) -> float:
    """XLA's count for the plain kernels, so that recomputation earns no credit."""
    plain = assembly.build_learner(config, "plain", spec)
    state, batch = assembly.state_shapes(plain), _synthetic_batch(config, spec)
    work: list[tuple[Any, Any]] = [
        (jax.vmap(plain.update, None, axis_name=AXIS, axis_size=1), (state, batch))
    ]
    if acting:
        inputs = batch.history, batch.steps.observation, batch.previous_action, batch.steps.first
        work.append((plain.agent.unroll, (state.target_params, *inputs)))
    with jax.default_device(jax.devices("cpu")[0]):  # A GPU counts only what it has compiled.
        costs: list[Any] = [jax.jit(f).lower(*inputs).cost_analysis() for f, inputs in work]
    return sum(cost["flops"] for cost in costs) / config.steps_per_update


def _learner_work(learner: Learner, devices: Devices) -> Callable[[int], None]:
    batch = _synthetic_batch(learner.config, learner.agent.spec)
    batch = devices.put(split_batch(batch, len(devices.learners)))
    state, size = (
        devices.replicate(jax.jit(learner.init)(seeds.learner_key(0))),
        learner.config.batch_size,
    )
    (memories,) = devices.by_group(learner.initial_memories(size), size, size)
    update = devices.pmap(learner.update, donate=(0, 2))

    def work(count: int) -> None:
        nonlocal state, memories
        for _ in range(count):
            state, memories, _ = update(state, batch, memories)
        jax.block_until_ready(state)

    return work


def _acting_seconds(learner: Learner, devices: Devices, seconds: float) -> tuple[float, float]:
    """For one sequence, in the environment and in inference. On a device they are one call."""
    player, config = Actor(learner.agent), learner.config
    params = assembly.learner_state(learner, None).target_params
    if config.family.on_device:
        walkers = device_collector.initial_walkers(player)
        collector = device_collector.DeviceCollector(player, devices, walkers)
        collect = functools.partial(collector.collect, devices.replicate(params))
        return 0, _seconds_each(lambda n: jax.block_until_ready([*map(collect, range(n))]), seconds)
    device, length = devices.actors[0], config.sequence_length
    actor = HostActor(
        Inference(player), device, np.arange(config.batch_size), seeds.Purpose.TRAINING, 0
    )
    params = jax.device_put(params, device)
    actor.unroll(params, length)
    actor.env_seconds = actor.inference_seconds = 0
    actor.unroll(params, length)
    actor.close()
    return actor.env_seconds, actor.inference_seconds


def measure(config: Config, seconds: float, learner_only: bool, profile: str) -> dict[str, Any]:
    """Times the parts one after another, and then training as a whole, where they overlap."""
    devices = placement.start_devices(config)
    config = placement.with_num_envs(config, devices)
    spec = synthetic_spec(config, learner_only)
    learner, watch = assembly.build_learner(config, devices.platform, spec), Stopwatch()
    assembly.check_size(learner)
    parts = {}
    with watch.listening(), contextlib.ExitStack() as stack:
        work: Callable[[int], Any] = _learner_work(learner, devices)
        whole = parts["learner"] = _seconds_each(work, seconds if learner_only else seconds / 4)
        if not learner_only:
            parts["env"], parts["inference"] = _acting_seconds(learner, devices, seconds / 8)
        watch.lap()
        if not learner_only:
            work = stack.enter_context(contextlib.closing(Trainer(learner, devices))).advance
            whole = _seconds_each(work, seconds)
        if profile:
            with jax.profiler.trace(profile):
                work(1)
    kibibytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (
        1024 if sys.platform == "darwin" else 1
    )
    speed = config.steps_per_update / whole
    flops = flops_per_step(config, learner.agent.spec, acting=not learner_only)
    used = {*devices.learners, *(() if learner_only else devices.actors)}
    rate = _matmul_rate(config, devices.platform) * (1 if devices.platform == "cpu" else len(used))
    return {
        "device": devices.learners[0].device_kind,
        "steps_per_second": speed,
        "frames_per_second": config.frames_per_update / whole,
        **{f"{name}_ms_per_step": 1e3 * x / config.steps_per_update for name, x in parts.items()},
        "compile_seconds": watch.compile_seconds,
        "peak_host_gib": kibibytes / 2**20,
        "peak_device_gib": (devices.learners[0].memory_stats() or {}).get("peak_bytes_in_use", 0)
        / 2**30,
        "mflop_per_step": flops / 1e6,
        "matmul_gflops": rate / 1e9,
        "matmul_share": speed * flops / rate,
    }
