"""The one list of causes, which sorts a diff into deltas and gives each cause its title."""

import importlib
from functools import cache

from stepprof.analysis.findings.cause import Cause, by_precedence
from stepprof.analysis.findings.deltas import Delta, UnclaimedTime
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.savings import estimate_losses
from stepprof.features import feature_sections

# The modules of `causes/` that have `CAUSES`. Their order here has no effect.
CAUSE_MODULES = (
    "allocator",
    "backpressure",
    "collector",
    "communication",
    "contention",
    "debug_mode",
    "device_waits",
    "evaluation",
    "inputs",
    "libraries",
    "loader",
    "log_lines",
    "precision",
    "queued_work",
    "rollout",
    "small_ops",
    "straggler",
    "traced_ops",
    "user_code",
    "waste",
)


@cache
def registered_causes() -> tuple[Cause, ...]:
    """By precedence. They are loaded on first use, so that a feature may import the analysis."""
    modules = [importlib.import_module(f"{__package__}.causes.{name}") for name in CAUSE_MODULES]
    causes = [cause for module in modules for cause in module.CAUSES]
    for feature in feature_sections():
        causes += getattr(feature, "CAUSES", ())
    return tuple(by_precedence(causes))


def cause_title(name: str) -> str:
    """What a report calls a cause. Any other name, such as a phase's, comes back as it is."""
    return next((cause.title for cause in registered_causes() if cause.name == name), name)


def find_deltas(diff: Diff) -> list[Delta]:
    """Let each cause in turn claim its seconds, and work out what a fix would save of them."""
    unclaimed = UnclaimedTime(diff)
    for cause in registered_causes():
        if cause.claim is not None and cause.when(diff):
            cause.claim(unclaimed)
    estimate_losses(diff, unclaimed.deltas)
    return unclaimed.deltas
