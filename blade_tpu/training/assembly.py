"""Builds a run's learner from its config, and makes every check that needs no device."""

import math
import os
import pathlib
import resource
import sys

import jax

from blade_tpu.acting import seeds
from blade_tpu.config import Config
from blade_tpu.envs import background, catalog
from blade_tpu.errors import InputError
from blade_tpu.learning.learner import Learner, LearnerState
from blade_tpu.networks.agent import Agent
from blade_tpu.networks.backend import Backend
from blade_tpu.networks.encoder import suitable_torso
from blade_tpu.storage import checkpoints
from blade_tpu.training import placement
from blade_tpu.types import EnvSpec

_MOST_MAPPINGS = 30_000  # Of the 65,530 that Linux allows a process.


def checked(config: Config) -> Config:
    """Resolves names and files, and sees that the components suit each other."""
    if config.family.on_device:  # Importing its library may start JAX.
        placement.split_cpu(config)
    config = catalog.resolve(config)
    chosen_by = (getattr(component, "preset", {}) for component in config.components.values())
    if not any("torso" in settings for settings in (config.typed, *chosen_by)):
        config = config.replace(torso=suitable_torso(catalog.spec(config).main))
    Agent(config, catalog.spec(config), Backend.of(config, "cpu"))
    if config.learner_devices:
        placement.check_batch(config, config.learner_devices)
    return config


def make_room_to_compile() -> None:
    """JAX keeps all compiled code, at some 1,400 memory mappings a model, until it crashes."""
    maps = pathlib.Path("/proc/self/maps")
    if sys.platform == "linux" and maps.read_bytes().count(b"\n") > _MOST_MAPPINGS:
        jax.clear_caches()


def build_learner(config: Config, platform: str, spec: EnvSpec | None = None) -> Learner:
    make_room_to_compile()
    return Learner(Agent(config, spec or catalog.spec(config), Backend.of(config, platform)))


def state_shapes(learner: Learner) -> LearnerState:
    return jax.eval_shape(learner.init, seeds.learner_key(0))


def learner_state(learner: Learner, saved: checkpoints.Arrays | None) -> LearnerState:
    """The saved state, or else the first one, on the host."""
    if saved is not None:
        return checkpoints.unflatten({"learner": state_shapes(learner)}, saved)["learner"]
    config = learner.config
    statistics = background.measure(config) if learner.agent.spec.centred else None
    return jax.device_get(jax.jit(learner.init)(seeds.learner_key(config.seed), statistics))


def check_size(learner: Learner) -> None:
    """Refuses a run that cannot fit in memory. Each figure is a lower bound."""
    config, spec = learner.config, learner.agent.spec
    memories = jax.eval_shape(lambda: learner.initial_memories(config.num_envs))
    frame = _bytes(jax.eval_shape(spec.blank))
    activations = 4 * (config.latent_size + 4 * config.history_size + 2 * config.head_size)
    needs = {
        "the networks' sizes": _bytes(state_shapes(learner)),
        f"--num_envs or {_memory_flags(config)}": _bytes(memories),
        "--batch_size or --sequence_length": (frame + activations)
        * (config.steps_per_update // config.num_hosts),
    }
    limits = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _address_space()
    if sum(needs.values()) > min(limits):
        raise InputError(
            f"This run needs over {sum(needs.values()) / 2**30:,.1f} GiB of memory, and has "
            f"{min(limits) / 2**30:,.1f}. Lower {max(needs, key=needs.__getitem__)}."
        )


def _memory_flags(config: Config) -> str:
    sizes = ("episodic_memory", "memory_slots", "replay_sequences")
    return " or ".join(f"--{name}" for name in sizes if config.settings.get(name)) or "its memory"


def _bytes(shapes: object) -> int:
    return sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(shapes))


def _address_space() -> float:
    limit = resource.getrlimit(resource.RLIMIT_AS)[0]
    return math.inf if limit == resource.RLIM_INFINITY else limit
