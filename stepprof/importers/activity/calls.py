"""Syncs, blocking copies, allocations and CPU ops, each tied to the op and line that made it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.device import Device
from stepprof.importers.activity.intervals import (
    LONGEST_TRACE_NS,
    Cover,
    by_thread,
    count_between,
    holders,
    middles,
    nest,
    outermost,
)
from stepprof.importers.activity.model import NONE, NS, Activity, Kind, Numbering
from stepprof.importers.activity.phases import Phases
from stepprof.importers.activity.stacks import StackTrack
from stepprof.importers.activity.steps import Steps
from stepprof.recording.model import CALL, OUTSIDE, Bools, CallSite, Ints, Rows

PAIR_GAP_NS = 100_000  # with no op to go by, a sync this soon after a copy is part of it
HELD_NS = 200_000  # an upload from pageable memory that takes this long has held the host up
SCALAR_BYTES = 16
OPTIMIZER_OP_NS = 2_000_000  # a shorter CPU op in an optimizer counts its steps, by design
MIN_CPU_OP_SHARE = 0.001  # of the trace's time, for all calls of one op together


class Found(NamedTuple):
    """Single calls, as columns."""

    spans: Rows
    labels: list[tuple[str, str, str | None]]  # op, kind and direction
    waited: Ints
    drains: Bools  # the device's queue is empty when it returns


@dataclass
class CallFinder:
    activity: Activity
    ops: Rows  # the outermost of each thread
    steps: Steps
    phases: Phases
    device: Device
    stacks: StackTrack

    def find(self) -> tuple[list[CallSite], Rows]:
        calls = self._training_calls()
        # Inside a library's op, the aten op says more: fbgemm::permute is slow for its aten::item.
        aten = outermost(self.activity.named(self.activity.ranges, words.ATEN_OP))
        parts = [self._blocking(calls, aten), self._allocations(calls, aten), self._cpu_ops(aten)]
        spans = np.concatenate([part.spans for part in parts])
        waited = np.concatenate([part.waited for part in parts])
        drains = np.concatenate([part.drains for part in parts])
        sites = Numbering[CallSite]()
        labels = (label for part in parts for label in part.labels)
        places = zip(
            labels, self.stacks.of(spans, self.steps.thread), self._around(spans), strict=True
        )
        table = np.zeros(len(spans), CALL)
        table["site"] = [
            sites[CallSite(op, kind, "cpu" if kind == "cpu_op" else "cuda", stack, way, module=at)]
            for (op, kind, way), stack, at in places
        ]
        table["row"] = np.where(
            self._is_closing_sync(spans), OUTSIDE, self.steps.rows(spans["start"])
        )
        table["start_s"] = spans["start"] * NS
        table["count"] = 1
        table["seconds"] = (spans["end"] - spans["start"]) * NS
        table["bytes"] = spans["bytes"]
        table["waited_s"] = waited * NS
        table["idle_s"][drains] = self._idle_after(spans[drains], waited[drains]) * NS
        return list(sites), _sum_by_step(table)

    def _training_calls(self) -> Rows:
        """By thread. A thread that launches nothing, such as a watchdog, holds no step up."""
        activity, calls = self.activity, self.activity.runtime
        launches = activity.is_named(calls, words.LAUNCH) | activity.is_named(
            calls, words.GRAPH_LAUNCH
        )
        if len(self.steps.starts):
            threads = np.append(np.unique(calls["thread"][launches]), self.steps.thread)
            return by_thread(calls.compress(np.isin(calls["thread"], threads)))
        # With no steps to stand outside of, the profiler's own sync would be listed as a suspect.
        return by_thread(calls.compress(~self._is_closing_sync(calls)))

    def _is_closing_sync(self, spans: Rows) -> Bools:
        activity, runtime = self.activity, self.activity.runtime
        last = activity.named(runtime, words.DEVICE_SYNC)[-1:]
        if not activity.closing_sync or activity.cut_off or not len(last):
            return np.zeros(len(spans), bool)
        start = last["start"][0]
        # The profiler ends its step's mark first, and nothing runs after it.
        marks = activity.named(activity.ranges, words.PROFILER_STEP)
        marked = ((marks["start"] <= start) & (start < marks["end"])).any()
        later = [self.ops["start"], activity.named(runtime, words.LAUNCH)["start"]]
        closing = not marked and not any((times > start).any() for times in later)
        found: Bools = (spans["start"] == start) & (spans["name"] == last["name"][0]) & closing
        return found

    def _blocking(self, calls: Rows, aten: Rows) -> Found:
        """Syncs and blocking copies. PyTorch's copy is a memcpy and a sync, which count once."""
        activity, work = self.activity, self.activity.work
        is_copy, is_sync = (
            activity.is_named(calls, words.COPY),
            activity.is_named(calls, words.SYNC),
        )
        queues = is_copy | is_sync | activity.is_named(calls, words.LAUNCH)
        calls, is_copy, is_sync = calls.compress(queues), is_copy[queues], is_sync[queues]
        op = holders(aten, calls)
        paired = np.zeros(len(calls), bool)
        paired[:-1] = (
            is_copy[:-1]
            & activity.is_named(calls, words.STREAM_SYNC)[1:]
            & (calls["thread"][:-1] == calls["thread"][1:])
            & (op[:-1] == op[1:])
            & ((op[1:] != NONE) | (calls["start"][1:] - calls["end"][:-1] < PAIR_GAP_NS))
        )
        absorbed = np.roll(paired, 1)
        calls["end"][paired] = calls["end"][absorbed]
        kept = is_copy | (is_sync & ~absorbed)
        calls, is_copy, paired = calls[kept], is_copy[kept], paired[kept]

        blocks = ~is_copy | paired | activity.is_named(calls, words.BLOCKING_COPY)
        wait_ends = calls["end"].copy()
        directions: list[str | None] = [None] * len(calls)
        copies = self.device.work_of(calls)
        for index in np.flatnonzero(is_copy & (copies != NONE)).tolist():
            copy, call = work[copies[index]], calls[index]
            name = activity.names[copy["name"]]
            directions[index] = direction = words.DIRECTIONS.get(words.copy_name(name))
            call["bytes"] = copy["bytes"]
            wait_ends[index] = min(call["end"], copy["start"])
            if direction is None:  # within the device, only the sync after it blocks
                blocks[index] = paired[index]
            elif "Pageable" in name:  # "async" in name only
                held = call["end"] - call["start"] > HELD_NS and call["end"] > copy["start"]
                blocks[index] |= direction == "to_host" or held

        calls, is_copy = calls[blocks], is_copy[blocks]
        ways = [way for way, kept in zip(directions, blocks.tolist(), strict=True) if kept]
        labels = [
            _label_blocking(op, activity.names[name], copies, way, size)
            for op, name, copies, way, size in zip(
                self._op_names(calls, aten),
                calls["name"].tolist(),
                is_copy.tolist(),
                ways,
                calls["bytes"].tolist(),
                strict=True,
            )
        ]
        waited = self.device.waited(calls["start"], wait_ends[blocks])
        if activity.cut_off:  # the work that it waited for may be in the lost part
            waited = np.maximum(wait_ends[blocks] - calls["start"], 0)
        return Found(calls, labels, waited, np.ones(len(calls), bool))

    def _allocations(self, calls: Rows, aten: Rows) -> Found:
        activity = self.activity
        frees = activity.is_named(calls, words.DEVICE_FREE)
        kept = frees | activity.is_named(calls, words.DEVICE_ALLOC)
        kept |= activity.is_named(calls, words.HOST_ALLOC)
        calls = calls.compress(kept)
        names = [activity.names[name] for name in calls["name"].tolist()]
        labels: list[tuple[str, str, str | None]] = [
            (f"{name} in {op}" if op else name, "allocator", None)
            for name, op in zip(names, self._op_names(calls, aten), strict=True)
        ]
        return Found(
            calls, labels, self.device.busy.within(calls["start"], calls["end"]), frees[kept]
        )

    def _cpu_ops(self, aten: Rows) -> Found:
        """Ops that compute, never call the runtime, and run while the device wants for work."""
        activity, device = self.activity, self.device
        ranges = activity.named(activity.ranges, words.ATEN_OP)
        computing = holders(aten, ranges.compress(~activity.is_named(ranges, words.NO_COMPUTE_OP)))
        kept = np.zeros(len(aten) + 1, bool)  # the extra one takes NONE
        if len(activity.work) and len(activity.runtime) and not activity.cut_off:
            kept[computing] = True
            kept[holders(aten, activity.runtime)] = False
        ops = aten.compress(kept[:-1])
        starts, ends = ops["start"], ops["end"]
        ops = ops[
            ((ops["thread"] == self.steps.thread) | self.phases.holds("backward", starts))
            & ~self.phases.holds("data", starts)
            & (~self.phases.holds("optimizer", starts) | (ends - starts > OPTIMIZER_OP_NS))
            & (device.unseen_launches.within(starts, ends) == 0)
        ]
        starved = device.starved.within(ops["start"], ops["end"])
        kept = np.bincount(ops["name"], starved)[ops["name"]] > MIN_CPU_OP_SHARE * activity.end
        ops, starved = ops[kept], starved[kept]
        labels: list[tuple[str, str, str | None]] = [
            (activity.names[name], "cpu_op", None) for name in ops["name"].tolist()
        ]
        return Found(ops, labels, ops["end"] - ops["start"] - starved, np.zeros(len(ops), bool))

    def _op_names(self, calls: Rows, aten: Rows) -> list[str]:
        names = np.append(aten["name"], NONE)[holders(aten, calls)]
        outer = np.append(self.ops["name"], NONE)[holders(self.ops, calls)]
        return self._texts(np.where(names != NONE, names, outer))

    def _around(self, spans: Rows) -> list[str]:
        """The innermost annotation or autograd node: the only place known where no line is."""
        activity, ranges = self.activity, self.activity.ranges
        if self.stacks.known or not len(spans):
            return [""] * len(spans)
        labels = ranges.compress(
            ~activity.is_named(ranges, words.OP) & (ranges["kind"] == Kind.RANGE)
        )
        for step in (words.PROFILER_STEP, words.NUMBERED_STEP):
            labels = labels.compress(~activity.is_named(labels, step))
        # Most hold none of the calls, and nesting them would take most of this module's time.
        times = np.sort(middles(spans) % LONGEST_TRACE_NS)
        labels = by_thread(labels[count_between(times, labels["start"], labels["end"]) > 0])
        return self._texts(np.append(labels["name"], NONE)[nest(labels).at(middles(spans))])

    def _texts(self, names: Ints) -> list[str]:
        return [self.activity.names[name] if name != NONE else "" for name in names.tolist()]

    def _idle_after(self, calls: Rows, waited: Ints) -> Ints:
        """The starved time that each wait could have covered, had the host run on instead.

        It is charged to the latest wait, and what exceeds that to those before it: of two syncs
        in a row the first does the waiting, and the idle time follows the second.
        """
        idle = np.zeros(len(calls), np.int64)
        if not len(self.activity.work) or self.activity.cut_off:
            return idle
        steps = self.steps
        reach = np.median(steps.ends - steps.starts) if len(steps.starts) else self.activity.end
        order = np.argsort(calls["end"], kind="stable")
        ends = calls["end"][order]
        until = np.append(calls["start"][order][1:], self.device.last)
        # Running ahead does not make the loader's workers deliver sooner.
        workers = Cover.of(self.activity.named(self.activity.ranges, words.WORKERS_FETCH))
        gaps = self.device.starved.without(workers).within(
            ends, np.minimum(until, ends + int(reach))
        )
        unspent: list[int] = []
        for index, end, gap in zip(order.tolist(), ends.tolist(), gaps.tolist(), strict=True):
            unspent.append(index)
            while gap and unspent and end - calls["end"][unspent[-1]] < reach:
                latest = unspent[-1]
                share = min(gap, waited[latest] - idle[latest])
                idle[latest] += share
                gap -= share
                if gap:
                    unspent.pop()
        return idle


def _label_blocking(
    op: str, call: str, is_copy: bool, direction: str | None, size: int
) -> tuple[str, str, str | None]:
    if op and direction != "to_device":  # aten::item and aten::nonzero copy only to read a value
        is_copy = bool(words.COPY_OP.match(op))
    elif direction == "to_host":
        is_copy = not 0 < size <= SCALAR_BYTES
    return op or call, "device_copy" if is_copy else "host_sync", direction


def _sum_by_step(single: Rows) -> Rows:
    single = single[np.lexsort((single["start_s"], single["site"], single["row"]))]
    firsts = np.ones(len(single), bool)
    firsts[1:] = (np.diff(single["row"]) != 0) | (np.diff(single["site"]) != 0)
    summed = single[firsts]
    for column in ("count", "seconds", "bytes", "waited_s", "idle_s"):
        summed[column] = np.bincount(np.cumsum(firsts) - 1, single[column])
    return summed
