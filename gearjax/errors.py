"""The errors that gearjax raises on purpose."""

import difflib
import os
import re
import sysconfig
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import dropwhile

# How XLA and the libraries under it say so. RESOURCE_EXHAUSTED alone may also be a full disk.
_OUT_OF_MEMORY = re.compile(
    r"out.of.memory|failed to allocate|attempting to (allocate|reserve)|_ALLOC_FAILED", re.I
)
_PACKAGE = os.path.dirname(__file__) + os.sep
# Besides installed libraries, these hold no code of the user's. A dataclass's is in "<string>".
_NOT_THE_USERS = (_PACKAGE, sysconfig.get_path("stdlib") + os.sep, "<frozen", "<string>")


class InputError(ValueError):
    """Something the user can fix. The message names the file or key, the cause and the fix."""


@contextmanager
def blaming(subject: object, fix: str) -> Iterator[None]:
    """Turns whatever a parser or a user's code raises into an error about `subject`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        if _is_out_of_memory(error):
            raise
        where = f" at {line}" if (line := users_line(error)) else ""
        cause = f"{type(error).__name__}: {_cause(error)}"
        raise InputError(f"{subject} ({cause}){where}. {fix}") from error


def users_line(error: BaseException) -> str:
    """The file, number and text of the user's last line on the way to an error; empty if none.

    The error's cause comes first. For one in a gradient, JAX keeps the forward line there.
    """
    if error.__cause__ and (line := users_line(error.__cause__)):
        return line
    frames = traceback.extract_tb(error.__traceback__)
    called = dropwhile(lambda x: not x.filename.startswith(_PACKAGE), frames)  # not our callers
    for frame in reversed(list(called)):
        file = frame.filename
        is_installed = re.search(r"[/\\](site|dist)-packages[/\\]", file)
        if file.endswith((".py", ">")) and not (is_installed or file.startswith(_NOT_THE_USERS)):
            text = f" (`{frame.line}`)" if frame.line else ""
            return f"{file.removeprefix(os.getcwd() + os.sep)}:{frame.lineno}{text}"
    return ""


@contextmanager
def device_memory(fix: str) -> Iterator[None]:
    """Turns a device's running out of memory into a MemoryError. Also a decorator."""
    try:
        yield
    except Exception as error:
        if _is_out_of_memory(error):
            raise MemoryError(f"The device ran out of memory ({_cause(error)}). {fix}") from error
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the closest choice, or all of them."""
    choices = list(choices)
    close = difflib.get_close_matches(word, choices, n=1, cutoff=0.7)
    return f"Did you mean {close[0]}?" if close else f"Choose from: {', '.join(choices)}."


def _is_out_of_memory(error: Exception) -> bool:
    from_xla = isinstance(error, RuntimeError | ValueError) and not isinstance(error, InputError)
    return from_xla and bool(_OUT_OF_MEMORY.search(str(error)))


def _cause(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")
