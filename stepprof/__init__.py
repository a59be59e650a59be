"""Find the slow steps of a training run, their rhythm, their cause and their line."""

import importlib

from stepprof.version import __version__

TYPE_CHECKING = False  # Importing `typing` here could find a module of the program's own.
if TYPE_CHECKING:
    from typing import Any

    from stepprof.api.profiling import Profile, phase, profile
    from stepprof.api.sources import analyze
    from stepprof.api.stalls import Stall
    from stepprof.errors import StepprofError

__all__ = ["Profile", "Stall", "StepprofError", "__version__", "analyze", "phase", "profile"]

# Loaded on first use, so that a training process never pays for the analysis.
_HOMES = {
    "Profile": "api.profiling",
    "Stall": "api.stalls",
    "StepprofError": "errors",
    "analyze": "api.sources",
    "phase": "api.profiling",
    "profile": "api.profiling",
}


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'stepprof' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"stepprof.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
