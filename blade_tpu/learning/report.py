"""What an update tells the host. It is summed on the devices, so the host need not wait."""

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.types import AXIS, Array, Batch, EnvSpec, Scalars


class Report(struct.PyTreeNode):
    """All values cover every device and host.

    Attributes:
        means: Losses and other scalars.
        episodes: Sums over the episodes that ended: `count`, `score`, `rooms` and `all_rooms`.
        visits: Steps that arrived in each place, [P].
        reward_by_place: The sum of their normalised intrinsic rewards, [P].
        rooms: Above 0 for each room that was entered, [R].
    """

    means: Scalars
    episodes: Scalars
    visits: Array
    reward_by_place: Array
    rooms: Array


def report(spec: EnvSpec, batch: Batch, scalars: Scalars, intrinsic_reward: Array) -> Report:
    # A sequence's first observation was counted with the sequence before.
    steps = jax.tree.map(lambda x: x[1:], batch.steps)
    entered = (steps.rooms[..., None] >> jnp.arange(spec.num_rooms, dtype=jnp.uint32)) & 1
    rooms = entered.sum(-1)
    per_episode = {
        "count": jnp.ones_like(steps.score),
        "score": steps.score,
        "rooms": rooms,
        "all_rooms": rooms == spec.num_rooms,
    }
    episodes = {name: jnp.sum(jnp.float32(x), where=steps.last) for name, x in per_episode.items()}
    by_place = jnp.zeros(spec.num_places).at[steps.place]
    sums = Report(
        means={},
        episodes=episodes,
        visits=by_place.add(jnp.float32(batch.valid)),
        reward_by_place=by_place.add(intrinsic_reward),
        rooms=entered.sum((0, 1)),
    )
    return jax.lax.psum(sums, AXIS).replace(means=jax.lax.pmean(scalars, AXIS))
