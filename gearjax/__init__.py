"""Fast, repeatable gearbox fault-diagnosis experiments in JAX."""

import importlib
import time
from typing import Any

__version__ = "0.3.0"
IMPORTED_AT = time.time()  # a source file that is newer may differ from the code that runs

# Resolved on first use, so that importing gearjax does not wait for JAX.
_HOMES = {
    "InputError": "errors",
    "Recording": "data.recording",
    "Test": "evaluation.tests",
    "bearing_orders": "data.machines",
    "debug": "experiment.debugging",
    "gear_orders": "data.machines",
    "speed_from_pulses": "data.machines",
    "from_arrays": "data.recording",
    "hankel_denoise": "signal.hankel",
    "load": "diagnosis",
    "load_config": "config",
    "read": "io",
    "redraw": "experiment.redraw",
    "run": "experiment.flow",
    "stft": "signal.spectral",
    "sweep": "config",
}
_MODULES = ("config", "models", "signal")
__all__ = [*_HOMES, *_MODULES]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"gearjax.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'gearjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gearjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
