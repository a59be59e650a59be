"""Whole-source sums, and the device's counts that follow from them."""

import re

from stepprof.importers.activity import vocabulary as words
from stepprof.recording.model import DeviceTotals, Total

Totals = dict[str, dict[str, Total]]

GRAPH_NAME = "[CUDA graph]"  # stands among the kernels for a graph that was traced as a whole


def add_total(totals: Totals, group: str, name: str, calls: float, seconds: float | None) -> None:
    sums = totals.setdefault(group, {})
    before = sums.get(name, Total(0, 0.0))
    both = None if seconds is None or before.seconds is None else before.seconds + seconds
    sums[name] = Total(before.calls + calls, both)


def count_device_totals(totals: Totals, copies_known: bool) -> DeviceTotals:
    """`copies_known`: any copy would be in `totals`, so none there means that none was made."""
    api, copies = totals.get("cuda_call", {}), totals.get("copy", {})

    def calls(pattern: re.Pattern[str]) -> int | None:
        return int(sum(t.calls for name, t in api.items() if pattern.match(name))) if api else None

    def copied(name: str) -> int | None:
        if name in copies:
            return int(copies[name].calls)
        return 0 if copies_known or calls(words.COPY) == 0 else None

    kernels = [t.calls for name, t in totals.get("kernel", {}).items() if name != GRAPH_NAME]
    return DeviceTotals(
        kernels=int(sum(kernels)) if kernels else calls(words.LAUNCH),
        syncs=calls(words.SYNC),
        allocations=calls(words.DEVICE_ALLOC),
        copies_to_host=copied("DtoH"),
        copies_to_device=copied("HtoD"),
    )


def guess_framework(totals: Totals) -> str | None:
    """From the namespaces in kernel and op names."""
    names = " ".join([*totals.get("kernel", {}), *totals.get("op", {})])
    if "oneflow::" in names:
        return "oneflow"
    return "torch" if "at::native::" in names or "aten::" in names else None
