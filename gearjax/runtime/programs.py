"""Compiles programs in background threads, ahead of their first call.

A first run mostly waits for the compiler. XLA compiles without holding Python's lock, and the plan
knows every shape before any data is ready. So all of a study's programs can compile at once.
"""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal

import jax
import jaxlib

from gearjax.runtime import devices, tracing

# How much work a program has to do, which decides how much compiling is worth the wait.
Work = Literal["once", "brief", "long"]
_DEADLOCKING = ("0.11.1", "0.11.2")  # releases of jaxlib
_COMPILERS = ThreadPoolExecutor(devices.cores(), "compile")
_QUEUED: set[Future] = set()


class Program:
    """A jitted function, with an executable for each shape of its arguments.

    Args:
        function: a pure function of trees of arrays.
        work: see `Work`.
        alone: whether it has a CPU's cores to itself, and so should spread its own loops over them.
        backend: "cpu" runs it on the host even where there is an accelerator.
        shardings: passed to `jax.jit` as `in_shardings`.
    """

    def __init__(
        self,
        function: Callable,
        work: Work,
        *,
        alone: bool = False,
        backend: str | None = None,
        shardings: Any = None,
    ) -> None:
        options = compiler_options(backend or devices.backend(), work, alone)
        if backend:
            shardings = jax.sharding.SingleDeviceSharding(jax.local_devices(backend=backend)[0])
        placed: Any = dict(in_shardings=shardings, keep_unused=True) if shardings else {}
        self.jitted = jax.jit(function, compiler_options=options, **placed)
        self._executables: dict[Hashable, Future] = {}
        self._lock = threading.Lock()

    def prepare(self, *arguments: Any) -> Future:
        """Starts to compile, unless that has been done. Shapes can stand in for the arrays."""
        shapes = jax.tree.map(shape_of, arguments)
        leaves, structure = jax.tree.flatten(shapes)
        key = structure, *leaves, jax.default_matmul_precision.value
        with self._lock:
            if key not in self._executables or self._executables[key].cancelled():
                self._executables[key] = future = _COMPILERS.submit(self.lower(*shapes).compile)
                _QUEUED.add(future)
                future.add_done_callback(_QUEUED.discard)
            return self._executables[key]

    def lower(self, *shapes: Any) -> jax.stages.Lowered:
        return self.jitted.lower(*shapes)

    def __call__(self, *arguments: Any) -> Any:
        return self.prepare(*arguments).result()(*arguments)


@tracing.cached
def of(function: Callable, *static: Hashable, work: Work) -> Program:
    """The program of `function(*static, *arrays)`, which all its callers share."""

    def bound(*arrays: Any) -> Any:
        return function(*static, *arrays)

    bound.__name__ = function.__name__  # for profiles, and for the compilation cache's file names
    return Program(bound, work)


def cancel_waiting() -> None:
    """Drops the compilations that have not begun, so that a stopped run can exit at once."""
    for future in list(_QUEUED):
        future.cancel()


def shape_of(array: Any) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(array.shape, jax.dtypes.canonicalize_dtype(array.dtype))


def compiler_options(backend: str, work: Work, alone: bool = False) -> dict[str, Any]:
    """XLA's settings for one program. They leave the settings of the process alone."""
    options: dict[str, Any] = {}
    if backend == "gpu":
        # A branch is too small to fill the device, so independent kernels run side by side.
        options["xla_gpu_command_buffer_scheduling_mode"] = "CONCURRENT"
        if work != "long":  # trying out kernels would take longer than the best ones save
            options |= {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    if backend == "cpu":
        # Without the first pass, a CPU honours optimisation barriers as other backends do.
        # The second would then abort the process, on meeting a barrier in a very small loop.
        skipped = "cse_barrier_expander,small-while-loop-hoisting"
        if not alone:  # this pass would spread small loops over cores that are already busy
            skipped += ",cpu-parallel-task-assigner"
        options = {
            # LLVM's higher levels take half as long again, and the programs run no faster.
            "xla_backend_optimization_level": 0 if work == "once" else 1,
            "xla_cpu_prefer_vector_width": 512,
            "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
            "xla_disable_hlo_passes": skipped,
        }
        # The older emitters, which JAX 0.11 dropped, compile twice as fast but give slower code.
        if work != "long" and jax.__version_info__ < (0, 11):
            options["xla_cpu_use_fusion_emitters"] = False
        # In these releases, FFTs that run side by side wait for each other's threads for ever.
        if jaxlib.__version__ in _DEADLOCKING:
            options["xla_cpu_multi_thread_eigen"] = False
    return options
