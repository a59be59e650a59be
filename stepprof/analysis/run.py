"""One timeline with what every cause needs: its detection, and its samples by place."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from stepprof.analysis import live_stalls
from stepprof.analysis.detection import Detection, Series, detect
from stepprof.analysis.labels import label_stacks
from stepprof.recording.frames import Frame, user_frame
from stepprof.recording.model import OUTSIDE, PHASES, Bools, Floats, Ints, OpTrace, Table, Timeline

DATA_PHASE = PHASES.index("data")
OTHER_PHASE = PHASES.index("other")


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
        self.stub[-1] = not live and bool(timeline.phases) and timeline.ends_in_stub
        self.left_out: Bools = self.traced | self.stub  # of baselines and medians
        self.series = self.series_of(self.duration)
        self.detection: Detection = detect(self.series)
        if live:
            found, series = self.detection, self.series
            measured = self.counter("evaluation_s"), self._sampled("checkpoint")
            live_stalls.add_measured_stalls(found, series, *measured)
            live_stalls.add_drowned_rhythms(found, series, self.counter("runqueue_s"))
            tries = [trace.row for trace in timeline.traces if trace.reason == "normal"]
            live_stalls.drop_tracing_spikes(found, series, own, tries)
        self.settled: Bools = ~self.detection.warmup & ~self.left_out
        self.normal: Bools = self.settled.copy()
        self.normal[self.detection.slow] = False
        if not self.normal.any():
            self.normal[:] = True
        self.on_device = self.has("device_span_s")

    def _sampled(self, label: str) -> Floats:
        wanted = np.array([place.label == label for place in self.places], bool)
        seconds = self.samples["seconds"] * wanted[self.sample_places]
        return self.timeline.sum_by_row(self.samples["row"], seconds)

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

    @property
    def settled_or_normal(self) -> Bools:
        """A very short run has no settled step."""
        return self.settled if self.settled.any() else self.normal

    @cached_property
    def took_s(self) -> Floats:
        """Each step by the host's clock or the device's, whichever is longer."""
        return np.maximum(self.duration, self.counter("device_span_s"))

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
    def call_site_labels(self) -> list[str]:
        return label_stacks([site.stack for site in self.timeline.call_sites], self.timeline.events)

    @cached_property
    def is_evaluations_call(self) -> Bools:
        """Which of `calls` an evaluation made, batch by batch."""
        calls = self.calls
        if not (self.live and self.on_device):
            return np.zeros(len(calls), bool)
        starts = np.full(len(self.timeline), np.inf)
        for event in self.timeline.events:
            if event.kind == "evaluation" and event.row >= 0:
                starts[event.row] = min(starts[event.row], event.start_s)
        rows, counts = calls["row"], calls["count"]
        since, passes = calls["start_s"] - starts[rows], self.counter("evaluation_calls")[rows]
        # Only a site's first call is dated, and a batch is uploaded before its pass.
        repeats = (counts > 1) & (passes > 1) & (counts % np.maximum(passes, 1) == 0)
        return np.asarray(((since >= 0) | repeats) & (since < self.counter("evaluation_s")[rows]))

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
