"""Traced programs: keeping them, forgetting them, and telling them apart."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import lru_cache, wraps
from typing import Any, TypeVar

import jax
import numpy as np
from jax.extend import core

_LABELS = ("name", "name_stack")  # parameters that only name an operation
_CACHES: list[Any] = []
_AS_WRITTEN = ContextVar("as_written", default=False)
_EAGER = ContextVar("eager", default=False)
Function = TypeVar("Function", bound=Callable)


def cached(function: Function) -> Function:
    """Keeps the results of a function that traces code, until `forget` is called."""
    _CACHES.append(lru_cache(maxsize=256)(function))
    return _CACHES[-1]


def as_written() -> AbstractContextManager[None]:
    """Within it, layers are traced in their plain form, without faster equals."""
    return _switched_on(_AS_WRITTEN)


def eagerly() -> AbstractContextManager[None]:
    """Within it, views are not compiled, and layers have JAX's gradients in place of their own."""
    return _switched_on(_EAGER)


def is_as_written() -> bool:
    return _AS_WRITTEN.get()


def is_eager() -> bool:
    return _EAGER.get()


def unless_eager(function: jax.custom_vjp) -> Callable[..., Any]:
    """The function with its own gradient, which rules out `jax.jvp`; within `eagerly`, without."""

    @wraps(function.fun)
    def call(*arguments: Any) -> Any:
        return (function.fun if is_eager() else function)(*arguments)

    return call


@contextmanager
def _switched_on(switch: ContextVar[bool]) -> Iterator[None]:
    token = switch.set(True)
    try:
        yield
    finally:
        switch.reset(token)


def forget() -> None:
    """Drops all traces. JAX keeps one even when a helper that it called has been edited since."""
    jax.clear_caches()
    for cache in _CACHES:
        cache.cache_clear()


@cached
def operations(*programs: core.ClosedJaxpr) -> str:
    """A digest of the operations, their wiring, their shapes and their scalar constants.

    Names, line numbers and comments leave it unchanged. The values of constant arrays do too,
    because NumPy may round them differently on another processor.
    """
    text = "\n".join(line for program in programs for line in lines(program.jaxpr))
    return hashlib.sha256(text.encode()).hexdigest()[:12]


@cached
def uses_half_precision(*programs: core.ClosedJaxpr) -> bool:
    return any("float16" in line for program in programs for line in lines(program.jaxpr))


def lines(program: core.Jaxpr) -> Iterator[str]:
    """One for each operation, followed by those of the programs that it calls."""
    numbers: dict[core.Var, int] = {}

    def name(x: Any) -> str:
        if isinstance(x, core.Literal):
            return _plain(x.val)
        return f"{numbers.setdefault(x, len(numbers))}:{x.aval.dtype}{x.aval.shape}"

    yield " ".join(map(name, [*program.constvars, *program.invars]))
    for operation in program.eqns:
        parameters = {key: x for key, x in sorted(operation.params.items()) if key not in _LABELS}
        wiring = map(name, [*operation.invars, *operation.outvars])
        yield " ".join([operation.primitive.name, *wiring, *map(_plain, parameters.values())])
        for inner in called(operation):
            yield from lines(inner)
    yield " ".join(map(name, program.outvars))


@cached
def written_bytes(program: core.ClosedJaxpr | core.Jaxpr) -> int:
    """The size of all operations' results. The body of a loop counts once."""
    results: list[Any] = [x.aval for operation in program.eqns for x in operation.outvars]
    inner = sum(written_bytes(y) for x in program.eqns for y in called(x))
    return inner + sum(x.size * x.dtype.itemsize for x in results)


def called(operation: core.JaxprEqn) -> Iterator[core.Jaxpr]:
    """The programs within an operation, such as a loop's body or a condition's branches."""
    for _, value in sorted(operation.params.items()):
        for inner in value if isinstance(value, tuple) else [value]:
            program = inner.jaxpr if isinstance(inner, core.ClosedJaxpr) else inner
            if isinstance(program, core.Jaxpr):
                yield program


def _plain(value: Any) -> str:
    """Numbers, text and types as they are; nothing for any other object."""
    if isinstance(value, tuple | list):
        return f"({','.join(map(_plain, value))})"
    if isinstance(value, str | np.dtype):
        return str(value)
    is_scalar = getattr(value, "shape", None) == () and hasattr(value, "item")
    return f"{value:.6g}" if is_scalar or isinstance(value, int | float) else ""
