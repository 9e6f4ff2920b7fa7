"""The settings with which a command goes on in a folder."""

from etils import epath

from blade_tpu.config import Config, merge, registry
from blade_tpu.config.settings import Values, as_flags
from blade_tpu.errors import InputError
from blade_tpu.log import log
from blade_tpu.storage import checkpoints, run_folder
from blade_tpu.training import assembly, fine_tuning

# They describe one command's machine. A folder also never chooses code to run.
_NEVER_INHERITED = {"platform", "num_hosts", "coordinator", "host_index", "plugin"}
_COMPONENTS = ("env", "method", "noise", "torso")


def continued(folder: epath.Path, typed: Values) -> Config:
    """What was not typed comes from the stored run. Until that has saved, settings may change."""
    if not run_folder.holds_run(folder):
        return fine_tuning.new_config(typed, {})
    if typed.get("plugin"):
        registry.run_plugin(str(typed["plugin"]))
    stored = run_folder.read_config(folder).replace(_strict=True)
    chosen = {name: typed[name] for name in _COMPONENTS if name in typed}
    if "env" in chosen:
        chosen["env"] = registry.find("env", chosen["env"]).spelling(chosen["env"])
    for name, value in chosen.items():
        if value != getattr(stored, name):
            raise _refusal(folder, {name: (getattr(stored, name), value)})

    dropped = _NEVER_INHERITED | stored.outdated_by(typed)
    hosts = max(typed.get("num_hosts", 1), stored.num_hosts)
    if hosts > 1 or typed.get("platform", "any") != stored.platform:
        dropped |= {"learner_devices", "actor_devices"}
    if typed.get("batch_size", stored.batch_size) != stored.batch_size:
        dropped |= {"num_envs"}
    inherited = {name: value for name, value in stored.typed.items() if name not in dropped}
    given = {name: value for name, value in typed.items() if (name, value) != ("num_envs", 0)}
    if not checkpoints.has_saved(folder):
        return fine_tuning.new_config(given, inherited)
    config = assembly.checked(Config(**inherited | given))
    if changes := merge.differences(stored, config):
        raise _refusal(folder, changes)
    return config


def _refusal(folder: epath.Path, changes: dict[str, tuple[object, object]]) -> InputError:
    descriptions = (
        "another layout than --maze_file holds now (see maze_layout in its config.json)"
        if name == "maze_layout"
        else ", not ".join(as_flags({name: value})[0] for value in pair)
        for name, pair in changes.items()
        if (name, pair[1]) != ("num_envs", 0)  # It follows from another batch size.
    )
    return InputError(
        f"The run in {folder} has {'; '.join(descriptions)}. Restore that, or use a new --workdir."
    )


def explain(config: Config, typed: Values, is_new: bool) -> None:
    """Tells the user of typed settings without effect, and of kept ones that are not defaults."""
    if unused := {name: value for name, value in config.unused.items() if name in typed}:
        log.warning("No effect on this run: %s.", " ".join(as_flags(unused)))
    plain = {name: getattr(config, name) for name in (*_COMPONENTS, "regime")}
    defaults = Config(**plain, _strict=False)
    derived = {*typed, "num_envs", *config.family.resolved(config)}
    kept = {
        name: value
        for name, value in config.experiment.items()
        if name not in derived and value != getattr(defaults, name)
    }
    if kept:
        origin = "the source" if is_new and config.init_from else "the stored run"
        log.info("Kept from %s: %s.", origin, " ".join(as_flags(kept)))
