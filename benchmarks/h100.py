"""Compiles a program for an H100 that is not there, and counts what it would launch and write."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import jax
from jax.experimental import topologies

_TARGET = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472 core_count: 132 fpus_per_core: 128
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 device_memory_size: 84929347584
  clock_rate_ghz: 1.98 cuda_compute_capability { major: 9 }
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
}
platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }
device_description_str: "NVIDIA H100 80GB HBM3"
"""
_NO_KERNEL = {"parameter", "tuple", "get-tuple-element", "bitcast", "constant", "opt-barrier"}
_COMPUTATION = re.compile(r"^(ENTRY )?%?([\w.-]+) \([^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?\S+ = (.*?) ([a-z][\w-]*)\((.*)$", re.MULTILINE)


class Cost(NamedTuple):
    launches: int
    written: int  # bytes


def device() -> jax.Device:
    jax.devices()  # loads the CUDA plugin
    topology = topologies.get_topology_desc(
        platform="cuda", topology="1x1x1", target_config=_TARGET
    )
    return topology.devices[0]


def cost(program: str) -> Cost:
    """Of optimised HLO text. A loop counts for its trips, or once if they depend on the data.

    A conditional counts for its dearest branch.
    """
    computations = _COMPUTATION.findall(program)
    bodies = {name: body for _, name, body in computations}

    def total(name: str) -> Cost:
        return Cost(*map(sum, zip(Cost(0, 0), *each(name), strict=True)))

    def each(name: str) -> Iterator[Cost]:
        for shape, operation, rest in _INSTRUCTION.findall(bodies[name]):
            if operation == "while":
                known = re.search(r'"known_trip_count":\{"n":"(\d+)"', rest)
                trips = int(known[1]) if known else 1
                body = total(_called(rest, "body"))
                yield Cost(trips * body.launches, trips * body.written)
            elif operation == "conditional":
                branches = re.findall(r"%([\w.-]+)", rest.partition("computation")[2])
                yield max(total(branch) for branch in branches if branch in bodies)
            elif operation == "call":
                yield total(_called(rest, "to_apply"))
            elif operation == "custom-call":  # after the result comes the library's workspace
                yield Cost(1, _size(shape.partition("}")[0]))
            elif operation not in _NO_KERNEL:
                yield Cost(1, _size(shape))

    return total(next(name for is_entry, name, _ in computations if is_entry))


def _called(attributes: str, role: str) -> str:
    return re.findall(rf"{role}=%?([\w.-]+)", attributes)[0]


def _size(shape: str) -> int:
    """Bytes of all arrays in a shape such as "(f32[10,32]{1,0}, pred[4])"."""
    arrays = re.findall(r"[a-z]+(\d*)\[([\d,]*)\]", shape)
    return sum(
        int(bits or 8) // 8 * math.prod(int(size) for size in sizes.split(",") if size)
        for bits, sizes in arrays
    )
