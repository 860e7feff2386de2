"""Maps a function of one seed over many seeds.

Seeds share a `vmap` in groups, groups are spread over the devices by `shard_map`, and what does not
fit at once takes several rounds. In a cluster, each host takes an equal share. Seeds never affect
each other, so no step needs any communication.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from gearjax.runtime import devices, tracing
from gearjax.runtime.programs import Program, Work

_EACH, _SHARED = PartitionSpec("seeds"), PartitionSpec()


class Seeds:
    """Lays out `count` seeds in rounds, each with at most `group` seeds on every device.

    The hosts of a cluster may differ in their `group`, as their free memory allows.
    """

    def __init__(
        self, count: int, group: int, work: Work = "brief", all_hosts: bool = False
    ) -> None:
        self.count, self.work = count, work
        self.hosts = jax.process_count() if all_hosts else 1
        self._per_host = math.ceil(count / self.hosts)
        used = jax.local_devices()[: self._per_host]
        self.mesh = Mesh(np.array(used), ("seeds",)) if len(used) > 1 else None
        each = math.ceil(self._per_host / len(used))
        rounds = math.ceil(each / group)
        places = np.arange(rounds * len(used) * math.ceil(each / rounds))
        first = jax.process_index() * self._per_host if all_hosts else 0
        # All rounds have one size. Spare places repeat other seeds, and `gather` drops them.
        self.rounds = np.minimum(first + places, count - 1).reshape(rounds, -1)

    def split(self, tree: Any) -> list[Any]:
        """Divides host arrays (seeds, ...) into this host's rounds."""
        return [jax.tree.map(lambda x, seeds=seeds: x[seeds], tree) for seeds in self.rounds]

    def place(self, rounds: list[Any]) -> list[Any]:
        """Moves rounds to the devices that will work on them."""
        return jax.device_put(rounds, self._sharding(_EACH))

    def scatter(self, tree: Any) -> list[Any]:
        return self.place(self.split(tree))

    def share(self, tree: Any) -> Any:
        """Puts what all seeds use on each device, once."""
        return jax.device_put(tree, self._sharding(_SHARED), may_alias=True)

    def program(self, function: Callable, static: Hashable, may_spread: bool = False) -> Program:
        """The program that calls `function(static, one seed's part, *shared)` for a whole round.

        With `may_spread`, a seed uses a CPU's idle cores if there are fewer seeds than cores.
        """
        alone = may_spread and self.rounds.size < devices.cores()
        return over_seeds(function, static, self.mesh, self.work, alone)

    def prepare(self, program: Program, one: Any, *shared: Any) -> Future:
        """Starts to compile a program, from the shapes of one seed's part and of what is shared."""
        size = self.rounds.shape[1]
        each = jax.tree.map(lambda x: jax.ShapeDtypeStruct((size, *x.shape), x.dtype), one)
        return program.prepare(each, shared)

    def map(self, program: Program, rounds: list, *shared: Any) -> list:
        """Runs the program for every round."""
        return self.map_each(program, rounds, [shared])[0]

    def map_each(self, program: Program, rounds: list, each_shared: Sequence[tuple]) -> list[list]:
        """Runs every round with each of several shared arguments, and waits for none of them."""
        compiled, count = program.prepare(rounds[0], each_shared[0]).result(), len(rounds)
        repeated = [shared for shared in each_shared for _ in rounds]
        results = devices.dispatch(compiled, rounds * len(each_shared), repeated)
        return [results[at : at + count] for at in range(0, len(results), count)]

    def gather(self, rounds: list) -> Any:
        """The inverse of `scatter`. Every host gets every seed."""
        tree = jax.tree.map(lambda *parts: np.concatenate(parts), *jax.device_get(rounds))
        if self.hosts > 1:
            tree = jax.tree.map(lambda x: x[: self._per_host], tree)  # equal shapes on all hosts
            tree = multihost_utils.process_allgather(tree, tiled=True)
        return jax.tree.map(lambda x: np.asarray(x)[: self.count], tree)

    def agree(self, choice: bool) -> bool:
        """Returns the first host's choice on every host."""
        if self.hosts > 1:
            return bool(multihost_utils.broadcast_one_to_all(np.int32(choice)))
        return choice

    def _sharding(self, spec: PartitionSpec) -> Any:
        return NamedSharding(self.mesh, spec) if self.mesh else jax.local_devices()[0]


@tracing.cached
def over_seeds(
    function: Callable,
    static: Hashable,
    mesh: Mesh | None,
    work: Work,
    alone: bool = False,
    backend: str | None = None,
) -> Program:
    """The program for one round: (arrays with a seed axis, shared arguments) to arrays with one."""

    def group(each: Any, shared: tuple) -> Any:
        if len(jax.tree.leaves(each)[0]) > 1:
            return jax.vmap(lambda one: function(static, one, *shared))(each)
        # Even an axis of length one stops XLA from folding transpositions into products.
        result = function(static, jax.tree.map(lambda x: x[0], each), *shared)
        return jax.tree.map(lambda x: x[None], result)

    group.__name__ = function.__name__  # for profiles, and for the compilation cache's file names
    if not mesh:
        return Program(group, work, alone=alone, backend=backend)
    specs = _EACH, _SHARED
    sharded = jax.shard_map(group, mesh=mesh, in_specs=specs, out_specs=_EACH, check_vma=False)
    return Program(
        sharded, work, alone=alone, shardings=tuple(NamedSharding(mesh, x) for x in specs)
    )
