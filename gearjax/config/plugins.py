"""Code that a config names. Built-in parts and users' own are named and built the same way."""

import functools
import importlib
import inspect
import json
import numbers
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gearjax.errors import InputError, blaming

# Lambdas and local classes that were passed as they are, since no import can find them.
_PASSED: dict[str, Any] = {}


@dataclass(frozen=True)
class Part:
    """A function or class, and the arguments to call it with."""

    name: str  # as a config writes it: a built-in name, or "module:name"
    path: str  # always "module:name"
    written: str = "{}"  # the arguments as JSON, which can be hashed

    @classmethod
    def of(cls, value: Any, built_in: Mapping[str, str]) -> "Part":
        """From a name, or from dict(target=name, **arguments)."""
        arguments = dict(value) if isinstance(value, dict) else dict(target=value)
        name = arguments.pop("target", None)
        if not isinstance(name, str) or not (name in built_in or ":" in name.strip(":")):
            raise ValueError("no such part")
        return cls(name, built_in.get(name, name), json.dumps(arguments, sort_keys=True))

    @property
    def is_plugin(self) -> bool:
        """Whether its code is the user's, and so may be edited between runs."""
        return not self.path.startswith(("gearjax.", "optax:"))

    @property
    def arguments(self) -> dict[str, Any]:
        return {name: _frozen(value) for name, value in json.loads(self.written).items()}

    def plain(self) -> str | dict[str, Any]:
        arguments = json.loads(self.written)
        return dict(target=self.name, **arguments) if arguments else self.name

    @property
    def parameters(self) -> Mapping[str, inspect.Parameter]:
        """Those of its function, or of its class's constructor."""
        code = resolve(self.path)
        if isinstance(code, type):  # NNX's metaclass hides the signature of the class itself
            code = functools.partial(code.__init__, None)  # type: ignore[misc]
        return inspect.signature(code).parameters

    def takes(self, argument: str) -> bool:
        return argument in self.parameters

    def missing_arguments(self) -> set[str]:
        """The parameters that have neither a default nor a value in the config."""
        with suppress(ValueError):  # some compiled functions have no signature
            parameters = self.parameters.values()
            return {x.name for x in parameters if x.default is x.empty} - self.arguments.keys()
        return set()

    def call(self, *given: Any, **more: Any) -> Any:
        """Calls the code with `given`, then its own arguments."""
        fix = "Check its code, and its arguments in the config."
        with blaming(f"{self.name} failed with the arguments {self.arguments}", fix):
            return resolve(self.path)(*given, **(more | self.arguments))

    def instance(self, role: str, *methods: str) -> Any:
        """An object of a class with those methods. A stored config can call nothing else."""
        kind = resolve(self.path)
        if not (isinstance(kind, type) and all(hasattr(kind, name) for name in methods)):
            raise InputError(
                f"{self.name} is not {role}. Make it a class with {' and '.join(methods)}."
            )
        return self.call()


def resolve(path: str) -> Any:
    """Imports the module and returns the named object."""
    if path in _PASSED:
        return _PASSED[path]
    module, _, name = path.partition(":")
    fix = 'Write "module:name", with the module in the working directory or on PYTHONPATH.'
    with blaming(f"{path} cannot be imported", fix):
        return getattr(importlib.import_module(module), name)


def plain(value: Any) -> Any:
    """A config's value as JSON would hold it; code becomes its name."""
    if isinstance(value, functools.partial) and not value.args:
        return plain(dict(target=value.func, **value.keywords))
    if inspect.isclass(value) or (callable(value) and hasattr(value, "__qualname__")):
        return _name_of(value)
    if hasattr(value, "items"):
        code = [key for key, item in value.items() if key != "target" and callable(item)]
        if "target" in value and code:
            raise InputError(
                f"The argument {code[0]} is code, and a part's arguments are plain data. "
                "Pass a name for it, or make it the default in your class or function."
            )
        return {str(key): plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if value is None or isinstance(value, str | numbers.Real):
        return value
    raise InputError(
        f"A config holds plain data, classes and functions, not a {type(value).__name__}. "
        "Write dict(target=Class, **arguments)."
    )


def _name_of(code: Any) -> str:
    name = f"{code.__module__}:{code.__qualname__}"
    if getattr(sys.modules.get(code.__module__), code.__qualname__, None) is code:
        return name
    number = 1
    while not _is_same(_PASSED.setdefault(f"{name}#{number}", code), code):
        number += 1
    return f"{name}#{number}"


def _is_same(one: Any, other: Any) -> bool:
    """A notebook's cell makes a new, equal lambda each time that it runs."""

    def essence(function: Any) -> list[Any]:
        held = [x.cell_contents for x in function.__closure__ or ()]
        held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        values = [repr(x) if isinstance(x, str | numbers.Real) else id(x) for x in held]
        code = function.__code__
        return [code.co_code, code.co_consts, code.co_names, id(function.__globals__), values]

    both_plain = inspect.isfunction(one) and inspect.isfunction(other)
    return one is other or (both_plain and essence(one) == essence(other))


def _frozen(value: Any) -> Any:
    """A Flax module's fields must be hashable."""
    if isinstance(value, dict):
        from flax.core import FrozenDict

        return FrozenDict({key: _frozen(item) for key, item in value.items()})
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
