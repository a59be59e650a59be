"""The one list of changes."""

import importlib
from collections import Counter
from functools import cache

from stepprof.analysis.changes.change import Change
from stepprof.analysis.changes.facts import Facts
from stepprof.features import feature_sections

# The modules of this package that have `CHANGES`. A feature has its own in its `section.py`.
CHANGE_MODULES = (
    "debugging",
    "lines",
    "loading",
    "memory",
    "model",
    "parallel",
    "routines",
    "syncs",
)


def built_in_changes() -> list[Change]:
    modules = [importlib.import_module(f"{__package__}.{name}") for name in CHANGE_MODULES]
    return [change for module in modules for change in module.CHANGES]


@cache
def registered_changes() -> tuple[Change, ...]:
    """They are loaded on first use, so that a feature may import the analysis."""
    changes = built_in_changes()
    for feature in feature_sections():
        changes += getattr(feature, "CHANGES", ())
    for name, count in Counter(change.name for change in changes).items():
        if count > 1:
            raise ValueError(f"the change {name} is registered twice")
    return tuple(changes)


def applicable_changes(facts: Facts) -> list[Change]:
    """With `Facts(run)`, the changes that could help that run, whether or not it has findings."""
    return [change for change in registered_changes() if change.applies(facts)]
