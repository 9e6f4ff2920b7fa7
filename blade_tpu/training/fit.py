"""Whether an agent that was trained under one config can act under another."""

import numpy as np

from blade_tpu.config import Config
from blade_tpu.envs import catalog
from blade_tpu.spaces.actions import Actions
from blade_tpu.spaces.observations import IMAGE, Part


def _input(part: Part) -> str:
    """All that the encoder's weights and statistics depend on. A grid's type does not matter."""
    if part.kind == IMAGE:
        return f"{part} of {np.dtype(part.dtype)}"
    return f"{part} of {part.codes} codes" if part.codes else str(part)


def _actions(actions: Actions) -> str:
    """Bounds are left out: the policy works in -1 to 1."""
    sizes = [choice.width for choice in getattr(actions, "choices", [actions])]
    return f"{'x'.join(map(str, sizes))} {'continuous' if actions.is_continuous else 'discrete'}"


def difference(trained: Config, new: Config, with_actions: bool = True) -> str:
    """What changes, as in "actions, from 5 discrete to 6 discrete", or nothing."""
    specs = catalog.spec(trained), catalog.spec(new)
    kinds = {"inputs": [" and ".join(map(_input, spec.parts)) for spec in specs]}
    if with_actions:
        kinds["actions"] = [_actions(spec.actions) for spec in specs]
    changes = (f"{kind}, from {old} to {now}" for kind, (old, now) in kinds.items() if old != now)
    return ", and its ".join(changes)
