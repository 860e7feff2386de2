"""What the commands share: exit codes, and errors without tracebacks."""

import gc
import io
import logging
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from gearjax.errors import InputError


def exit_with(command: Callable[[], int]) -> NoReturn:
    """Runs a command. Exit codes: 2 for bad input, 1 for other failures, 128 + n for signal n."""
    signal.signal(signal.SIGTERM, _terminate)
    gc.set_threshold(100_000)  # importing and tracing make many objects and little garbage
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that its encoding lacks
    try:
        code = command()
    except InputError as error:
        code = complain(error, 2)
    except (OSError, MemoryError) as error:
        cause = str(error).rstrip(".") or "Out of memory"
        code = complain(f"{cause}. Nothing that was saved is lost.", 1)
    except KeyboardInterrupt as stop:
        print("\nStopped. The same command goes on from what was saved.", file=sys.stderr)
        code = 128 + (stop.args[0] if stop.args else signal.SIGINT)
    sys.exit(code)


def complain(error: object, code: int) -> int:
    print(f"error: {error}", file=sys.stderr)
    return code


def _terminate(number: int, _frame: object) -> NoReturn:
    raise KeyboardInterrupt(number)
