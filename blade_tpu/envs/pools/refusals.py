"""The tasks that cannot be trained on. experiments/check_envpool.py shows the broken ones."""

import re

from blade_tpu.errors import InputError

_DOOM = "Install vizdoom, and use --env=gym:vizdoom.gymnasium_wrapper:Vizdoom{name}-v1."
_LOST_REWARD = "EnvPool leaves out this scenario's reward. "
# A pattern for the id without its version, and why.
_REFUSED = {
    "MiniGrid-MultiRoom-.*": (
        "many of EnvPool's layouts cannot be solved. Use --env=gym:minigrid:{task}."
    ),
    "Basic(Audio|Notifications)?|DeadlyCorridor|Deathmatch|PredictPosition": _LOST_REWARD + _DOOM,
    "(Rocket|Simpler)Basic|VizdoomCustom": _LOST_REWARD + _DOOM.format(name="Basic"),
    "Cig|MultiDuel": "it needs several players.",
}


def check(task: str) -> None:
    import envpool

    name = task.rpartition("-")[0]
    for pattern, reason in _REFUSED.items():
        if re.fullmatch(pattern, name):
            raise InputError(f"--env={task}: {reason.format(task=task, name=name)}")
    if envpool.registration.registry.specs[task][2].get("max_num_players", 1) > 1:
        raise InputError(f"--env={task}: it needs several players.")
