"""The figures of a trace's kernels. Seconds are sums over the trace, unless they say "step"."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from stepprof.analysis.figures import Figures
from stepprof.features.work.kernels.kinds import (
    KINDS,
    PRODUCT_KINDS,
    Arithmetic,
    arithmetic_of,
    is_layout_conversion,
    kind_of,
)
from stepprof.features.work.kernels.lines import with_exact_lines
from stepprof.features.work.kernels.operations import count_operations
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.kernels import KernelCalls, Kernels
from stepprof.recording.model import Timeline

MAX_UNKNOWN_SHARE = 0.2  # With more of the products' time in unknown kernels, no share is given.
MIN_COUNTED_SHARE = 0.5  # A rate is given for a kernel if this much of its time has shapes.
_INDEX = re.compile(r"(?<![^.])\d+(?![^.])|(?<=[A-Za-z\d]_)\d+$")


class Place(NamedTuple):
    op: str
    module: str  # The numbers of repeated modules are a `*`.
    site: Frame | None


class Group:
    """Some of a trace's kernels."""

    def __init__(self, calls: Iterable[KernelCalls]) -> None:
        self.members = list(calls)
        self.calls = sum(each.calls for each in self.members)
        self.seconds = sum(each.seconds for each in self.members)

    @cached_property
    def counted(self) -> tuple[float, float]:
        """The operations that shapes show, and the seconds of the kernels that did them."""
        counts = ((count_operations(each.product), each) for each in self.members)
        known = [(count * each.product_calls, each.seconds) for count, each in counts if count]
        return sum(flops for flops, _ in known), sum(seconds for _, seconds in known)

    @property
    def flops_per_s(self) -> float | None:
        """A product of several kernels gives each of them its own rate."""
        flops, seconds = self.counted
        return flops / seconds if seconds > MIN_COUNTED_SHARE * self.seconds else None

    @cached_property
    def places(self) -> list[tuple[Place, "Group"]]:
        """Where they were launched, costliest first."""
        found: dict[tuple[str, str, Frame | None], list[KernelCalls]] = defaultdict(list)
        for each in self.members:
            found[each.op, _INDEX.sub("*", each.module), user_frame(each.stack)].append(each)
        places = [
            (Place(op, _only({each.module for each in calls}) or pattern, site), Group(calls))
            for (op, pattern, site), calls in found.items()
        ]
        return sorted(places, key=lambda pair: -pair[1].seconds)

    @property
    def main_site(self) -> Frame | None:
        """The known line with the most time."""
        times: Counter[Frame] = Counter()
        for place, group in self.places:
            if place.site is not None:
                times.update({place.site: group.seconds})
        return max(times, key=times.__getitem__, default=None)


class NamedKernel(NamedTuple):
    name: str
    kind: str
    group: Group


@dataclass
class KernelSummary:
    kernels: Kernels

    @cached_property
    def everything(self) -> Group:
        return Group(self.kernels.calls)

    @cached_property
    def by_name(self) -> list[NamedKernel]:
        found: dict[tuple[str, str], list[KernelCalls]] = defaultdict(list)
        for each in self.kernels.calls:
            found[each.name, kind_of(each)].append(each)
        named = [NamedKernel(*key, Group(calls)) for key, calls in found.items()]
        return sorted(named, key=lambda each: -each.group.seconds)

    @cached_property
    def by_kind(self) -> dict[str, Group]:
        """It has every kind, costliest first."""
        groups = {kind: _join(k for k in self.by_name if k.kind == kind) for kind in KINDS}
        return dict(sorted(groups.items(), key=lambda pair: -pair[1].seconds))

    @cached_property
    def products(self) -> Group:
        return _join(each for each in self.by_name if each.kind in PRODUCT_KINDS)

    @cached_property
    def layout_conversions(self) -> Group:
        return _join(each for each in self.by_name if is_layout_conversion(each.name))

    @cached_property
    def tiny_runs(self) -> Group:
        return Group(each for each in self.kernels.calls if each.is_in_tiny_run)

    def arithmetic(self, kernel: NamedKernel) -> Arithmetic | None:
        is_product = self.kernels.on_device and kernel.kind in PRODUCT_KINDS
        return arithmetic_of(kernel.name) if is_product else None

    def multiplies(self, kernel: NamedKernel) -> bool:
        if self.kernels.on_device:
            return kernel.kind != "copy" and arithmetic_of(kernel.name) is not None
        return kernel.kind in (*PRODUCT_KINDS, "attention")

    def multiplied_in(self, *ways: Arithmetic) -> Group:
        return _join(each for each in self.by_name if self.arithmetic(each) in ways)

    @cached_property
    def tensor_core_share(self) -> float | None:
        """Of the kernels that multiply. Those that only transform their operands do not count."""
        times: Counter[bool | None] = Counter()
        for each in self.by_name:
            if (arithmetic := self.arithmetic(each)) is not None:
                times.update({arithmetic.uses_tensor_cores: each.group.seconds})
        known_s = times[True] + times[False]
        is_known = known_s and times[None] <= MAX_UNKNOWN_SHARE * times.total()
        return times[True] / known_s if is_known else None

    def share(self, group: Group) -> float:
        return group.seconds / self.everything.seconds

    def step_seconds(self, group: Group) -> float | None:
        """Its mean time in a step. It is None for a source without steps."""
        steps = self.kernels.steps
        return sum(k.seconds for k in group.members if k.is_in_step) / steps if steps else None

    def step_calls(self, group: Group) -> float | None:
        steps = self.kernels.steps
        return sum(k.calls for k in group.members if k.is_in_step) / steps if steps else None


def summarise_kernels(figures: Figures) -> KernelSummary | None:
    """It is None for a source that has no kernels and no ops."""
    timeline = figures.timeline
    kernels = timeline.kernels or _from_totals(timeline)
    if timeline.read_kernels is not None and (kernels := timeline.read_kernels().kernels):
        kernels = with_exact_lines(kernels, figures.run.normal_trace if figures.run else None)
    if kernels is None or not any(each.seconds for each in kernels.calls):
        return None
    return KernelSummary(kernels)


def _from_totals(timeline: Timeline) -> Kernels | None:
    """Summary statistics have only each kernel's name and sums."""
    copies = timeline.totals.get("copy", {}).items()
    named = {name if name.startswith("mem") else f"Memcpy {name}": each for name, each in copies}
    if not (kernels := timeline.totals.get("kernel")):
        return None
    calls = [KernelCalls(name, t.calls, t.seconds or 0.0) for name, t in (kernels | named).items()]
    launches: Counter[bool] = Counter()
    for name, total in timeline.totals.get("cuda_call", {}).items():
        if "Launch" in name:
            launches.update({"Graph" in name: total.calls})
    # If the graphs' kernels were among them, there would be more kernels than plain launches.
    hides_graphs = launches[True] > 0 and sum(t.calls for t in kernels.values()) <= launches[False]
    return Kernels(calls, 0, on_device=True, hides_graphs=hides_graphs)


def _join(kernels: Iterable[NamedKernel]) -> Group:
    return Group(calls for each in kernels for calls in each.group.members)


def _only(names: set[str]) -> str | None:
    return next(iter(names)) if len(names) == 1 else None
