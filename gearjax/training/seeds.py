"""Maps a function of one seed over many: `vmap` in a group, `shard_map` over devices, a loop
over what is left, and a share for each host. Seeds never talk, so no step needs a collective."""

import math
from collections.abc import Callable, Hashable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gearjax.runtime import devices, tracing

_EACH, _SHARED = PartitionSpec("seeds"), PartitionSpec()


class Seeds:
    """Lays out `count` seeds in rounds, each with at most `group` seeds on every device.

    Each host takes an equal share, but may have its own group, as its free memory allows.
    """

    def __init__(self, count: int, group: int, *, all_hosts: bool = False) -> None:
        self.count = count
        self.hosts = jax.process_count() if all_hosts else 1
        self._per_host = math.ceil(count / self.hosts)
        used = jax.local_devices()[: self._per_host]
        self.mesh = Mesh(np.array(used), ("seeds",)) if len(used) > 1 else None
        each = math.ceil(self._per_host / len(used))
        rounds = math.ceil(each / group)
        places = np.arange(rounds * len(used) * math.ceil(each / rounds))
        first = jax.process_index() * self._per_host if all_hosts else 0
        # Spare places repeat other seeds; `gather` drops them.
        self.rounds = np.minimum(first + places, count - 1).reshape(rounds, -1)

    def scatter(self, tree: Any) -> list[Any]:
        """Host arrays (seeds, ...) to this host's rounds, on its devices."""

        def place(seeds: np.ndarray) -> Any:
            rows = jax.tree.map(lambda x: x[seeds], tree)
            return jax.device_put(rows, self.mesh and NamedSharding(self.mesh, _EACH))

        return [place(seeds) for seeds in self.rounds]

    def share(self, tree: Any) -> Any:
        """Puts what all seeds use on each device, once."""
        return jax.device_put(tree, self.mesh and NamedSharding(self.mesh, _SHARED), may_alias=True)

    def map(
        self, function: Callable, static: Hashable, rounds: list, *shared: Any, once: bool = False
    ) -> list:
        """Calls `function(static, one seed's part of rounds, *shared)` for every seed.

        `once` marks a program that runs too briefly to be worth optimising.
        """
        busy: devices.Use = "crowded" if self.rounds.size >= devices.cores() else "alone"
        program = compile_over_seeds(function, static, self.mesh, "once" if once else busy)
        return devices.dispatch(lambda each: program(each, shared), rounds)

    def gather(self, rounds: list) -> Any:
        """The inverse of `scatter`; every host gets every seed."""
        tree = jax.tree.map(lambda *parts: np.concatenate(parts), *jax.device_get(rounds))
        if self.hosts > 1:
            tree = jax.tree.map(lambda x: x[: self._per_host], tree)  # equal shapes on all hosts
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda x: np.asarray(x)[: self.count], tree)

    def agree(self, choice: bool) -> bool:
        """The first host's choice."""
        if self.hosts > 1:
            return bool(multihost_utils.broadcast_one_to_all(np.int32(choice)))
        return choice


@tracing.cached
def compile_over_seeds(
    function: Callable, static: Hashable, mesh: Mesh | None, use: devices.Use
) -> Any:
    """The program for one round: (arrays with a seed axis, shared arguments) to arrays with one."""

    def group(each: Any, shared: tuple) -> Any:
        if len(jax.tree.leaves(each)[0]) > 1:
            return jax.vmap(lambda one: function(static, one, *shared))(each)
        # Even an axis of length one stops XLA from folding transpositions into products.
        alone = function(static, jax.tree.map(lambda x: x[0], each), *shared)
        return jax.tree.map(lambda x: x[None], alone)

    specs: Any = dict(in_specs=(_EACH, _SHARED), out_specs=_EACH, check_vma=False)
    sharded = jax.shard_map(group, mesh=mesh, **specs) if mesh else group
    return jax.jit(sharded, compiler_options=devices.compiler_options(use))
