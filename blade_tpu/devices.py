"""Which devices learn and act, and how arrays get onto and off them."""

import dataclasses
import functools
import operator
import os
import sys
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from blade_tpu.types import AXIS, Tree


@dataclasses.dataclass(frozen=True)
class Devices:
    """The devices of a run.

    Attributes:
        all_learners: The learner devices of every host, in the order of the hosts.
        actors: This host's devices for inference. They may be its learners.
    """

    all_learners: tuple[Any, ...]
    actors: tuple[Any, ...]

    @functools.cached_property
    def learners(self) -> list[Any]:
        """This host's."""
        return [d for d in self.all_learners if d.process_index == jax.process_index()]

    @property
    def platform(self) -> str:
        return str(self.all_learners[0].platform)

    def env_ids(self, batch_size: int, num_envs: int) -> np.ndarray:
        """The ids of this host's environments, [groups, its share of a batch]."""
        ids = np.arange(num_envs, dtype=np.int32).reshape(num_envs // batch_size, -1)
        return np.split(ids, jax.process_count(), axis=1)[jax.process_index()]

    def pmap(
        self, function: Callable[..., Any], donate: int | tuple[int, ...]
    ) -> Callable[..., Any]:
        return jax.pmap(function, AXIS, devices=self.all_learners, donate_argnums=donate)

    def put(self, tree: Tree) -> Tree:
        """Gives entry d of each array [D, ...] to this host's learner d."""
        mesh = jax.sharding.Mesh(np.array(self.learners), (AXIS,))
        return jax.device_put(tree, jax.NamedSharding(mesh, jax.P(AXIS)))

    def replicate(self, tree: Tree) -> Tree:
        """Every array gets buffers of its own, so all of them can be donated."""
        return self.put(jax.tree.map(lambda x: np.stack([x] * len(self.learners)), tree))

    def by_group(self, rows: Tree, batch_size: int, num_envs: int) -> list[Tree]:
        """Gives each learner the rows of its own environments, from arrays [E, ...]."""
        return [
            self.put(jax.tree.map(operator.itemgetter(ids.reshape(len(self.learners), -1)), rows))
            for ids in self.env_ids(batch_size, num_envs)
        ]


def cores() -> list[int]:
    """The CPU cores that this process may use."""
    if sys.platform == "linux":
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def first_shard(tree: Tree) -> Tree:
    """The first device's part of arrays [D, ...], as [1, ...], without a copy or a wait."""
    return jax.tree.map(lambda x: x.addressable_data(0), tree)


def fetch_replica(tree: Tree) -> Tree:
    """Copies one replica to the host. A view would change when its buffer is donated."""
    return jax.tree.map(lambda x: np.array(x[0]), jax.device_get(first_shard(tree)))
