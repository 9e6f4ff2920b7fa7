"""Checks an accelerator against the CPU: python experiments/compare_devices.py --env=maze.

After a few real updates, both take the same state and the same real batch. Each figure is
|accelerator - CPU| / |CPU|, and the CPU computes in float32 with its own kernels.
"""

import contextlib

import jax
import numpy as np
from absl import app, flags
from jax.flatten_util import ravel_pytree

from blade_tpu.config import Config
from blade_tpu.devices import fetch_replica
from blade_tpu.training import assembly, placement
from blade_tpu.training.trainer import Trainer
from blade_tpu.types import AXIS, Tree

ENV = flags.DEFINE_string("env", "maze", "As for blade train.")
METHODS = flags.DEFINE_list("methods", ["blade"], "The methods to check.")
_UPDATES = 20


def results(config: Config, device: jax.Device, inputs: Tree) -> dict[str, np.ndarray]:
    learner = assembly.build_learner(config, device.platform)
    step = jax.jit(jax.vmap(learner.gradients, None, axis_name=AXIS, axis_size=1))
    gradients, (_, metrics, curiosity) = step(*jax.device_put(inputs, device))
    found = {"loss": metrics["total_loss"], "reward": curiosity.reward, "gradient": gradients}
    return {name: np.asarray(ravel_pytree(x)[0], np.float64) for name, x in found.items()}


def compare(method: str) -> None:
    config = assembly.checked(
        Config(env=ENV.value, method=method, batch_size=8, num_envs=8, learner_devices=1)
    )
    devices = placement.start_devices(config)
    trainer = Trainer(assembly.build_learner(config, devices.platform), devices)
    with contextlib.closing(trainer):
        trainer.advance(_UPDATES)
        batch, _ = trainer.collector.collect(trainer.state.target_params, trainer.step)
        inputs = fetch_replica((trainer.state, batch, trainer.memories[0]))
    expected = results(config, jax.devices("cpu")[0], inputs)
    for precision in ("float32", "bfloat16"):
        found = results(config.replace(precision=precision), devices.learners[0], inputs)
        errors = (
            f"{name} {np.linalg.norm(found[name] - x) / max(np.linalg.norm(x), 1e-30):.1e}"
            for name, x in expected.items()
        )
        print(config.env, method, devices.learners[0].device_kind, precision, *errors, flush=True)


def main(_: list[str]) -> None:
    for method in METHODS.value:
        compare(method)


if __name__ == "__main__":
    app.run(main)
