"""Capabilities that each live in one folder, with a `capture.py` and a `section.py`.

Capture imports this module, so it and each feature's `__init__.py` use the standard library alone.
"""

import importlib
from types import ModuleType
from typing import Literal

FEATURES = ("padding",)


def feature_modules(side: Literal["capture", "section"]) -> list[ModuleType]:
    """Import that side of every feature. A training process thus never loads the analysis."""
    return [importlib.import_module(f"{__name__}.{name}.{side}") for name in FEATURES]
