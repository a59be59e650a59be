"""Capabilities that each live in one folder, with a `capture.py` and a `section.py`.

Capture imports this module, so it and each feature's `__init__.py` use the standard library alone.
"""

import importlib
from types import ModuleType

FEATURES = ("padding", "work")


def feature_sections() -> list[ModuleType]:
    return [importlib.import_module(f"{__name__}.{name}.section") for name in FEATURES]


def feature_instruments() -> dict[str, str | None]:
    """The name of each one's `capture.py`, and the `FRAMEWORK` that it must wait for, if any."""
    packages = (importlib.import_module(f"{__name__}.{name}") for name in FEATURES)
    return {f"{each.__name__}.capture": each.FRAMEWORK for each in packages}
