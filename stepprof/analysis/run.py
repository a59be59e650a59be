"""One timeline with what every cause needs: its detection, and its samples by place."""

from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from stepprof.analysis.detection import Detection, Series, detect, find_rhythms
from stepprof.analysis.labels import label_stacks
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, PHASES, Bools, Floats, Ints, OpTrace, Table, Timeline

DATA_PHASE = PHASES.index("data")
OTHER_PHASE = PHASES.index("other")
MIN_MEASURED_STALL_S = 0.05
BUSY_MACHINE_SHARE, MIN_CALM_S = 0.05, 0.002
STUB_SHARE = 0.05
TRACING_SLACK_S = 0.005


class Place(NamedTuple):
    label: str
    frame: Frame | None
    in_model: bool  # in a forward or backward pass or an update, which every step runs


class Run:
    def __init__(self, timeline: Timeline, live: bool) -> None:
        self.timeline = timeline
        self.live = live  # a recording sees every hiccup of the machine; a log seldom does
        self._counters: dict[str, Floats] = {}
        own = self.counter("own_s")
        self.traced: Bools = own > 0
        self.duration: Floats = np.maximum(timeline.duration_s - own, 0)
        self.weights: Floats = np.ones(len(timeline)) * (
            1 if timeline.spans is None else timeline.spans
        )
        self.total_s = float(timeline.duration_s @ self.weights)
        self.stub = np.zeros(len(timeline), bool)  # a trace's last step, cut short by its profiler
        if not live and timeline.phases and len(timeline) > 1:
            self.stub[-1] = self.duration[-1] < STUB_SHARE * np.median(self.duration[:-1])
        self.left_out: Bools = self.traced | self.stub  # of baselines and medians
        self.series = self.series_of(self.duration)
        self.detection: Detection = detect(self.series)
        if live:
            self._add_measured_stalls()
            self._look_past_the_machine()
        slow = self.detection.slow
        excess = self.duration[slow] - self.detection.baseline_s[slow]
        # Tracing costs more than it can measure of itself, though not this much more.
        self.detection.slow = slow[~self.traced[slow] | (excess > own[slow] / 2 + TRACING_SLACK_S)]
        self.settled: Bools = ~self.detection.warmup & ~self.left_out
        self.normal: Bools = self.settled.copy()
        self.normal[self.detection.slow] = False
        if not self.normal.any():
            self.normal[:] = True
        self.on_device = self.has("device_span_s")

    def _add_measured_stalls(self) -> None:
        """An evaluation or a save that doubles a step is a stall, however noisy the run is."""
        found, samples = self.detection, self.samples
        saves = np.array([place.label == "checkpoint" for place in self.places], bool)
        saving = samples["seconds"] * saves[self.sample_places]
        saving_s = np.bincount(samples["row"], saving, len(self.timeline))
        longer = ~found.warmup & (self.duration > 1.5 * found.baseline_s)
        slow = found.slow
        for seconds in self.counter("evaluation_s"), saving_s:
            stalled = longer & (seconds > np.maximum(self.duration / 2, MIN_MEASURED_STALL_S))
            if np.mean(seconds > 0) < 0.5:
                slow = np.union1d(slow, np.flatnonzero(stalled))
        if len(slow) > len(found.slow):
            excess = self.duration[slow] - found.baseline_s[slow]
            faint = [each for each in found.rhythms if each.faint]
            found.slow = slow
            found.rhythms = find_rhythms(self.series, slow, excess) + [
                each for each in faint if np.isin(each.rows, slow).mean() < 0.5
            ]

    def _look_past_the_machine(self) -> None:
        """Waits for a core can drown a short stall. Without them, its rhythm shows."""
        queued, found = self.counter("runqueue_s"), self.detection
        if (
            queued.sum() < BUSY_MACHINE_SHARE * self.total_s
            or np.median(self.duration) < MIN_CALM_S
        ):
            return
        own_time = np.maximum(self.duration - queued, 0.1 * self.duration)
        calm = detect(self.series_of(own_time))
        for rhythm in calm.rhythms:
            rows = rhythm.rows[~found.warmup[rhythm.rows]]
            missed = np.setdiff1d(rows, found.slow)
            if rhythm.faint or len(missed) < 0.2 * len(rows):
                continue
            excess = own_time[missed] - calm.baseline_s[missed]
            found.baseline_s[missed] = self.duration[missed] - excess
            found.slow = np.union1d(found.slow, missed)
            others = [each for each in found.rhythms if np.isin(each.rows, rows).mean() < 0.5]
            found.rhythms = [*others, replace(rhythm, rows=rows)]

    def series_of(self, durations: Floats) -> Series:
        timeline = self.timeline
        return Series(timeline.numbers, timeline.start_s, durations, timeline.spans, self.left_out)

    def has(self, counter: str) -> bool:
        column = self.timeline.counters.get(counter)
        return column is not None and bool(np.isfinite(column).any())

    def counter(self, name: str) -> Floats:
        """Zero where it was not measured."""
        column = self.timeline.counters.get(name)
        if column is None:
            return np.zeros(len(self.timeline))
        if name not in self._counters:
            known = np.isfinite(column)
            self._counters[name] = column if known.all() else np.where(known, column, 0.0)
        return self._counters[name]

    def phase(self, name: str) -> Floats:
        return self.timeline.phases.get(name, np.zeros(len(self.timeline)))

    @cached_property
    def idle_s(self) -> Floats:
        """The most that the device can have idled in each step."""
        span = self.timeline.counters["device_span_s"]
        return np.where(np.isfinite(span), span - self.counter("device_sure_s"), self.duration)

    @cached_property
    def samples(self) -> Table:
        """Of the training thread."""
        samples = self.timeline.samples
        return samples.compress((samples["thread"] == 0) & (samples["row"] != OUTSIDE))

    @cached_property
    def calls(self) -> Table:
        return self.timeline.calls.compress(self.timeline.calls["row"] != OUTSIDE)

    @cached_property
    def _placed(self) -> tuple[list[Place], Ints]:
        stacks, samples = self.timeline.stacks, self.samples
        labels = label_stacks(stacks, self.timeline.events)
        keys, inverse = np.unique(
            samples["stack"] * len(PHASES) + samples["phase"], return_inverse=True
        )
        numbers: dict[Place, int] = {}
        of_key = []
        for stack, phase in (divmod(int(key), len(PHASES)) for key in keys):
            label = (
                "data_wait"
                if phase == DATA_PHASE and labels[stack] != "evaluation"
                else labels[stack]
            )
            place = Place(label, user_frame(stacks[stack]), phase not in (DATA_PHASE, OTHER_PHASE))
            of_key.append(numbers.setdefault(place, len(numbers)))
        return list(numbers), np.array(of_key, dtype=np.int64)[inverse]

    @property
    def places(self) -> list[Place]:
        return self._placed[0]

    @property
    def sample_places(self) -> Ints:
        return self._placed[1]

    @cached_property
    def normal_trace(self) -> OpTrace | None:
        slow = set(self.detection.slow.tolist())
        normal = [trace for trace in self.timeline.traces if trace.row not in slow]
        return min(normal, key=lambda trace: (trace.reason == "slow", len(trace.ops)), default=None)

    @cached_property
    def slow_traces(self) -> list[OpTrace]:
        slow = set(self.detection.slow.tolist())
        return [trace for trace in self.timeline.traces if trace.row in slow]
