"""Brings the settings and arrays of an older format up to date."""

import re
from collections.abc import Mapping

import numpy as np

from blade_tpu.config import Config, registry
from blade_tpu.config.settings import Values

Arrays = Mapping[str, np.ndarray]

# A resumed folder holds checkpoints of several formats. From format 3, each names its own.
MARK = "format_version"

# What a run did if it is older than a setting.
_BEFORE_THEY_EXISTED: Values = {
    "inputs": "scaled",
    "reward_norm": "scaled",
    "life_loss": "ignored",
    "atari_pixels": "scaled",
    "kappa_rule": "fixed",
    "target_latents": "raw",
    "episodic_features": "latent",
    "episodic_exponent": 2.0,
    "episodic_power": 1.0,
    "mixing_rule": "fixed",
    "maze_noise_channels": 1,
}
_NEW_IN_FORMAT_4 = ("passes", "replay_sequences", "barrier_weight")
_BUILT_IN_FORMAT_4 = {"method": ("e3b", "noveld", "ngu", "deir", "etd"), "torso": ("cells",)}
_RENAMED = (
    (r"mazes\.maze\.(agent|door_\w+)", r"envs.episode.state.\1"),
    (r"mazes\.maze\.(\w+)", r"envs.episode.\1"),
    (r"mazes\.(.+)", r"envs.\1"),
    (r"learner\.params\.agent\.encoder\.background\.(\w+)", r"learner.statistics.\1"),
    (r"(learner\.target_params)\.encoder\.background\.(\w+)", r"\1.statistics.\2"),
)
_RENAMED_IN_WORLD_MODELS = (
    (r"(learner\.explorer(?:\.method)?)\.((?:torso|projection)\..+)", r"\1.encoder.\2"),
)
_RENAMED_IN_DAMPING = (
    (r"learner\.explorer\.memories\.(\w+)", r"memories.rows.\1"),
    (r"learner\.explorer\.regression\.traces", r"memories.rows.traces"),
)


def current_settings(stored: Values, version: int) -> Values:
    if version < 4:
        stored = _with_format_4_names(stored)
    return stored if version >= 3 else _those_in_effect(stored)


def _with_format_4_names(stored: Values) -> Values:
    """A plugin's name that is now ours gains `my_`. blade_plus was blade with other defaults."""
    renamed = {f"my_{name}" if name in _NEW_IN_FORMAT_4 else name: x for name, x in stored.items()}
    for role, taken in _BUILT_IN_FORMAT_4.items():
        if stored.get(role) in taken:
            renamed[role] = f"my_{stored[role]}"
    if stored["method"] == "blade_plus":
        renamed["method"] = "blade"
    return renamed | {"passes": 1, "barrier_weight": 0.0}


def _those_in_effect(stored: Values) -> Values:
    """Formats 1 and 2 held the settings of all components. A user's method may read any."""
    everything = _BEFORE_THEY_EXISTED | stored
    if stored["env"].startswith("gym:"):
        everything |= {"read_as": "plain", "keeps_own_limit": True}
    if stored["method"] not in registry.BUILT_IN["method"]:
        return everything
    return Config(**everything).settings


def current(arrays: Arrays) -> Arrays:
    if MARK in arrays:
        return arrays
    is_damped = "learner.explorer.memories.count" in arrays
    has_world_model = "learner.params.explorer.open_loop.open_loop.gate_w" in arrays
    rules = _RENAMED + _RENAMED_IN_DAMPING * is_damped + _RENAMED_IN_WORLD_MODELS * has_world_model

    def renamed(name: str) -> str:
        matches = ((re.fullmatch(old, name), new) for old, new in rules)
        return next((match.expand(new) for match, new in matches if match), name)

    new = {renamed(name): array for name, array in arrays.items()}
    if is_damped:
        new["memories.restart"] = np.zeros(len(new["memories.rows.count"]), bool)
    if "envs.env_id" in new:  # A maze without prizes kept no score.
        new.setdefault("envs.episode.score", np.zeros(len(new["envs.env_id"]), np.float32))
    # Format 1 had one covariance for damping. Two equal halves give the same rewards.
    if (whole := new.get("learner.explorer.regression.covariance")) is not None:
        new["learner.explorer.regression.halves"] = np.stack([whole / 2, whole / 2])
    return {**arrays, **new}  # A user's method may have names that only look like ours.
