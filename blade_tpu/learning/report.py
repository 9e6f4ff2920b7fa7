"""What an update tells the host. It is summed on the devices, so the host need not wait."""

import jax
import jax.numpy as jnp
from flax import struct

from blade_tpu.types import AXIS, Array, Batch, EnvSpec, Scalars, Tree

FAULTS = {
    "observation": "The environment gave an observation that is NaN or infinite",
    "reward": "The environment gave a reward that is NaN or infinite",
    "state": "The method's state differs between devices. Sum it over blade_tpu.AXIS, or keep "
    "what belongs to one environment in initial_memory",
}


class Report(struct.PyTreeNode):
    """All values cover every device and host.

    Attributes:
        means: Losses and other scalars.
        episodes: Sums over the episodes that ended: `count`, `score`, `rooms` and `all_rooms`.
        visits: Steps that arrived in each place, [P].
        reward_by_place: The sum of their normalised intrinsic rewards, [P].
        rooms: Above 0 for each room that was entered, [R].
        faults: Above 0 for each of `FAULTS` that occurred.
        trail: If places are counted: ids [B], and `place`, `first` and `last`, [B, T + 1].
    """

    means: Scalars
    episodes: Scalars
    visits: Array
    reward_by_place: Array
    rooms: Array
    faults: Scalars
    trail: Tree = None


def _differs_between_devices(state: Tree) -> Array:
    """Compares a hash that depends on each number and its position."""
    total = jnp.uint32(0)
    for leaf in jax.tree.leaves(state) if jax.lax.axis_size(AXIS) > 1 else []:
        bits = jax.lax.bitcast_convert_type(jnp.float32(leaf), jnp.uint32).ravel()
        odd = 2 * jnp.arange(bits.size, dtype=jnp.uint32) + 1
        total = 31 * total + jnp.sum((bits ^ (bits >> 15)) * odd)
    return total != jax.lax.pmax(total, AXIS)


def report(
    spec: EnvSpec, batch: Batch, scalars: Scalars, intrinsic_reward: Array, explorer_state: Tree
) -> Report:
    observations = jax.tree.leaves(batch.steps.observation)
    faults = {
        "observation": ~jnp.array([jnp.isfinite(x).all() for x in observations]).all(),
        "reward": ~jnp.isfinite(batch.steps.reward).all(),
        "state": _differs_between_devices(explorer_state),
    }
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
    by_place = jnp.zeros(spec.num_places).at[steps.place % spec.num_places]
    sums = Report(
        means={},
        episodes=episodes,
        visits=by_place.add(jnp.float32(batch.valid)),
        reward_by_place=by_place.add(intrinsic_reward),
        rooms=entered.sum((0, 1)),
        faults=jax.tree.map(jnp.int32, faults),
    )
    trail = batch.env_id, batch.steps.place.T, batch.steps.first.T, batch.steps.last.T
    return jax.lax.psum(sums, AXIS).replace(
        means=jax.lax.pmean(scalars, AXIS),
        trail=jax.lax.all_gather(trail, AXIS, tiled=True) if spec.counts_places else None,
    )
