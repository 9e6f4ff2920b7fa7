"""What the families that make another library's environments have in common."""

import dataclasses
import json
from typing import ClassVar

from blade_tpu.config import Config
from blade_tpu.config.settings import SIZE, Values, setting
from blade_tpu.envs.family import Family
from blade_tpu.errors import InputError


def _as_json(value: object) -> str:
    try:
        arguments = json.loads(value or "{}") if isinstance(value, str) else value
        if isinstance(arguments, dict):
            return json.dumps(arguments, sort_keys=True, separators=(",", ":"))
    except (ValueError, TypeError, RecursionError):
        pass
    raise InputError(f"""--env_kwargs must be JSON such as '{{"size": 9}}', got {value}.""")


# fmt: off
@dataclasses.dataclass(frozen=True)
class LibrarySettings:
    env_kwargs: str = setting(
        "A JSON object for the environment's constructor.", "{}", spelling=_as_json)
    read_as: str = setting(
        "What an observation is, in place of the guess in the opening line: KIND, or NAME=KIND,... "
        "for its parts. A kind is image, grid, either with _channels_first, vector or ignored.", "",
        spelling=lambda text: str(text).replace(" ", ""))
    longest_side: int = setting(
        "Larger images shrink by a whole factor, to at most this many pixels.", 128, SIZE)
    place_key: str = setting(
        "A key of the environment's info that says where the agent is, for coverage.", "")
    # Whether --episode_steps was left out, and so does not replace the environment's own limit.
    keeps_own_limit: bool = setting("", True)
# fmt: on


class Library(Family):
    Settings: ClassVar[type] = LibrarySettings
    # These tasks are solved in a few thousand updates, so each must go further than the paper's.
    preset: ClassVar[Values] = {
        "target_period": 4,
        "kl_bound": 0.02,
        "temperature_bound": 0.1,
        "initial_kl_multiplier": 0.05,
        "entropy_weight": 0.01,
    }

    @classmethod
    def resolved(cls, config: Config) -> Values:
        default = "episode_steps" not in config.typed
        return {"keeps_own_limit": config.typed.get("keeps_own_limit", default)}

    @classmethod
    def variant(cls, config: Config) -> Values:
        return {} if config.env_kwargs == "{}" else {"with": config.env_kwargs}

    @classmethod
    def time_limit(cls, config: Config, own: int | None) -> int:
        return int(min(config.episode_steps, (config.keeps_own_limit and own) or 2**31))
