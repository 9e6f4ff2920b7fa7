"""Starts a new run from parts of another run's checkpoint."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import jax
from etils import epath

from blade_tpu.acting import seeds
from blade_tpu.config import Config, registry
from blade_tpu.config.settings import Values, as_flags
from blade_tpu.errors import InputError, RunError, suggestion
from blade_tpu.learning.learner import Learner
from blade_tpu.storage import checkpoints, choice, files, run_folder
from blade_tpu.training import assembly, fit


class Part(NamedTuple):
    """What can be taken from a learner's state.

    Attributes:
        branches: Of the state, by their names in a checkpoint.
        needs: The part whose output it has learnt to read.
        settings: That must equal the source's.
    """

    branches: tuple[str, ...]
    needs: str
    settings: tuple[str, ...] = ()


PARTS = {
    "encoder": Part(
        ("params.agent.encoder", "statistics"),
        "encoder",
        ("torso", "mlp_size", "latent_size", "inputs", "atari_pixels"),
    ),
    "core": Part(("params.agent.core",), "encoder", ("history_size", "action_size", "gru_norm")),
    "policy": Part(("params.agent.policy",), "core", ("head_size",)),
    # PopArt's statistics give the last layer its units.
    "value": Part(
        ("params.agent.value_hidden", "params.value_layer", "popart"), "core", ("head_size",)
    ),
    "explorer": Part(("params.explorer", "explorer"), "encoder"),
}
_ALSO_FOLLOWED = ("predictor_size", "read_as", "longest_side", "maze_noise_channels")


class Start(NamedTuple):
    """The path of the checkpoint that was taken, and the new run's first learner state."""

    checkpoint: str
    arrays: checkpoints.Arrays


@contextlib.contextmanager
def _blaming_the_source() -> Iterator[None]:
    try:
        yield
    except (InputError, RunError) as error:
        raise InputError(f"--init_from: {str(error).removeprefix('--workdir: ')}") from None


def _source(config: Config) -> tuple[epath.Path, str]:
    return choice.split(files.folder_path(config.init_from.replace("{seed}", str(config.seed))))


def new_config(typed: Values, kept: Values) -> Config:
    """The checked settings of a run without a checkpoint: `kept`, the source's, and then `typed`.

    It reads no arrays, so that a sweep can call it without starting JAX.
    """
    config = Config(**kept | typed)
    if not config.init_from:
        return assembly.checked(config)
    with _blaming_the_source():
        folder, name = _source(config)
        source = run_folder.read_config(folder)
        choice.step(folder, name)
    parts = _checked_parts(config, source, is_typed="init_parts" in typed)
    config = assembly.checked(
        Config(typed=kept | _followed(source, parts) | typed, init_parts=parts)
    )
    with _blaming_the_source():
        _check_fit(source, config)
    return config


def _checked_parts(config: Config, source: Config, is_typed: bool) -> tuple[str, ...]:
    parts = set(config.init_parts)
    if (unknown := parts - PARTS.keys()) or not parts:
        wrong = str(min(unknown, key=str, default=""))
        raise InputError(
            f"--init_parts takes some of {', '.join(PARTS)}, got {wrong!r}."
            + suggestion(wrong, PARTS)
        )
    for name in sorted(parts):
        if PARTS[name].needs not in parts:
            raise InputError(f"--init_parts: {name} builds on {PARTS[name].needs}. Add that too.")
    if config.method != source.method:
        if is_typed and "explorer" in parts:
            raise InputError(
                f"--init_parts: the source's explorer is {source.method}, not {config.method}. "
                "Leave explorer out."
            )
        parts.discard("explorer")
    return tuple(name for name in config.init_parts if name in parts)


def _followed(source: Config, parts: tuple[str, ...]) -> Values:
    names = {*_ALSO_FOLLOWED, *(name for part in PARTS.values() for name in part.settings)}
    for role in ("torso", "method", "option") if "explorer" in parts else ("torso",):
        names.update(registry.settings_of(source.components[role]))
    return {name: value for name, value in source.settings.items() if name in names}


def _check_fit(source: Config, config: Config) -> None:
    for part in config.init_parts:
        for name in PARTS[part].settings:
            theirs, ours = source.settings.get(name), config.settings.get(name)
            if None not in (theirs, ours) and theirs != ours:
                raise InputError(
                    f"the source's {part} has {as_flags({name: theirs})[0]}, not {ours}. "
                    "Leave that flag out."
                )
    if source.components["noise"] is None:
        raise registry.unknown("noise", source.noise)
    source.family.spelling(source.env)  # It refuses an environment whose plugin is missing.
    if change := fit.difference(source, config, with_actions="core" in config.init_parts):
        hint = "" if change.startswith("inputs") else " Use --init_parts=encoder."
        raise InputError(f"this run changes the agent's {change}.{hint}")


def start(learner: Learner) -> Start | None:
    """What is not taken is as in any new run, and is built on what is."""
    config = learner.config
    if not config.init_from:
        return None
    key = seeds.learner_key(config.seed)
    state = jax.jit(learner.init)(key)
    arrays = dict(checkpoints.flatten({"learner": state}))
    with _blaming_the_source():
        folder, name = _source(config)
        source = choice.read(folder, name)
        for part in config.init_parts:
            arrays |= _taken(part, source, arrays)
    state = assembly.learner_state(learner, arrays)
    if "explorer" not in config.init_parts:  # So that an EMA target starts as this encoder.
        encoder = state.params.agent["encoder"]
        params, explorer = jax.jit(learner.explorer.init)(jax.random.fold_in(key, 3), encoder)
        state = state.replace(params=state.params.replace(explorer=params), explorer=explorer)
    state = state.replace(target_params=state.params.agent | {"statistics": state.statistics})
    path = checkpoints.path_of(folder, checkpoints.step_of(source))
    return Start(str(path), checkpoints.flatten({"learner": state}))


def _taken(part: str, source: checkpoints.Arrays, fresh: checkpoints.Arrays) -> checkpoints.Arrays:
    branches = tuple(f"learner.{branch}." for branch in PARTS[part].branches)
    names = [name for name in fresh if f"{name}.".startswith(branches)]
    for name in names:
        wanted, found = fresh[name], source.get(name)
        if found is None or (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            raise InputError(
                f"the source's {part} does not fit these settings: it has no {name} of shape "
                f"{wanted.shape}. Use the source's, or leave {part} out of --init_parts."
            )
    return {name: source[name] for name in names}
