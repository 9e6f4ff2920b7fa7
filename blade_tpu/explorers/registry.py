"""Maps the names that `--method` takes to explorers."""

import functools
import pathlib
import runpy
from collections.abc import Callable

from blade_tpu.config import Config
from blade_tpu.errors import InputError, suggestion
from blade_tpu.explorers import (
    adaptive_kappa,
    blade,
    byol_explore,
    byol_hindsight,
    damping,
    disagreement,
    icm,
    none,
    rnd,
)
from blade_tpu.networks.agent import Agent
from blade_tpu.types import Explorer

Factory = Callable[[Agent], Explorer]


def _blade(agent: Agent) -> Explorer:
    adaptive = agent.config.kappa_rule == "adaptive"
    return adaptive_kappa.AdaptiveKappa(agent) if adaptive else blade.Blade(agent)


BUILT_IN: dict[str, Factory] = {
    "blade": _blade,
    "blade_plus": _blade,  # With other defaults: see config.py.
    "byol_explore": byol_explore.ByolExplore,
    "byol_hindsight": byol_hindsight.ByolHindsight,
    "disagreement": disagreement.Disagreement,
    "rnd": rnd.Rnd,
    "icm": icm.Icm,
    "none": none.NoCuriosity,
}
_registered: dict[str, Factory] = {}


def register(name: str, factory: Factory) -> None:
    """Makes `factory(agent)` the explorer of `--method=name`."""
    if name in BUILT_IN:
        raise InputError(f"{name} is a built-in method. Register yours under another name.")
    _registered[name] = factory


@functools.cache
def _run_plugin(path: pathlib.Path) -> None:
    if not path.is_file():
        raise InputError(f"--plugin: there is no file {path}.")
    runpy.run_path(str(path))


def find(config: Config) -> Factory:
    if config.plugin:
        _run_plugin(pathlib.Path(config.plugin).expanduser().resolve())
    methods = BUILT_IN | _registered
    if config.method not in methods:
        raise InputError(
            f"--method={config.method} is unknown. Use one of {', '.join(methods)}, or add "
            "--plugin=FILE." + suggestion(config.method, methods)
        )
    return methods[config.method]


def build(agent: Agent) -> Explorer:
    method = find(agent.config)(agent)
    return damping.Damped(agent, method) if agent.config.episodic_memory else method
