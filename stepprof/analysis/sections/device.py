"""How much the device works, and its totals of kernels, syncs and allocations."""

import numpy as np

from stepprof.analysis.figures import Figures
from stepprof.analysis.sections.section import Section
from stepprof.analysis.units import counted, duration
from stepprof.recording.model import Timeline

MIN_SEEN_SHARE = 0.1  # If events see less of a step than this, their figure would mislead.


def device_section(figures: Figures) -> Section:
    parts = _describe_work(figures)
    if not figures.is_live:
        parts += _list_counts(figures)
    if not parts:
        return Section("device", figures.device)
    text = f"{figures.timeline.device or 'Device'}: {', '.join(parts)}."
    if figures.bound_by:
        text += f" The run is bound by the {figures.bound_by}."
    return Section("device", figures.device, notes=[text])


def _describe_work(figures: Figures) -> list[str]:
    work_s, idle = figures.steps.device_median_s, figures.device.idle_fraction
    at_least = at_most = ""
    if figures.device_time_is_lower_bound:
        if work_s is not None and work_s < MIN_SEEN_SHARE * (figures.steps.normal_s or 0):
            return ["keeps up with the host, which hides how long it works"]
        at_least, at_most = "at least ", "at most "
    parts = []
    if work_s:
        parts.append(f"works {at_least}{duration(work_s)} a step")
    if idle is not None:
        parts.append(f"idle {at_most}{idle:.0%} overall")
    return parts


def _list_counts(figures: Figures) -> list[str]:
    device = figures.device
    totals = {"kernel": device.kernels, "sync": device.syncs, "allocation": device.allocations}
    counts = {noun: counted(count, noun) for noun, count in totals.items() if count is not None}
    # The total is of calls to synchronize, but reading a value can sync without such a call.
    if (listed := _count_listed_syncs(figures.timeline)) > (device.syncs or 0):
        counts["sync"] = f"at least {counted(listed, 'sync')}"
    return list(counts.values())


def _count_listed_syncs(timeline: Timeline) -> float:
    is_sync = np.array([site.kind == "host_sync" for site in timeline.call_sites], bool)
    return float(timeline.calls["count"][is_sync[timeline.calls["site"]]].sum())
