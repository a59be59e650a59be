"""Recordings with known answers, as timelines and as growing files."""

import time

import numpy as np

from stepprof.analysis.analyze import analyze_recording
from stepprof.analysis.comparison import compare_reports
from stepprof.recording import format
from stepprof.recording.frames import Frame
from stepprof.recording.model import CALL, SAMPLE, CallSite, Event, Recording, Timeline
from stepprof.render.html import comparison_to_html
from tests.recording.writing import SpanWriter, new_writer

SHARES = {"data": 0.1, "forward": 0.3, "backward": 0.5, "optimizer": 0.1}
HOSTILE = "</script><img src=x onerror=console.error(1)><!--\"'&amp;{{7*7}}\x1b[31m"


def make_timeline(count=200, period=10, name="log_images", seed=0, **fields):
    """Steps of 30 ms. Each period's last spends 400 ms on line 88, and step 52 collects garbage."""
    random = np.random.default_rng(seed)
    usual = 0.03 * random.lognormal(0, 0.03, count)
    rows = np.arange(count)
    stalls = rows[period - 1 :: period] if period else rows[:0]
    extra, gc_s = np.zeros(count), np.zeros(count)
    extra[stalls] = 0.4 * random.lognormal(0, 0.05, len(stalls))
    gc_s[52:53] = 1.1
    timeline = Timeline.from_durations(usual + extra + gc_s, **fields)
    timeline.phases = {phase: usual * share for phase, share in SHARES.items()}
    timeline.phases |= {"other": gc_s, name: extra}
    timeline.counters = {"gc_s": gc_s, "rss_bytes": 2e9 + 1e5 * random.integers(0, 99, count)}

    main = Frame("train.py", 120, "<module>", source="train()")
    forward = (main, Frame("train.py", 40, "train", source="loss = model(batch)"))
    stall = (main, Frame(f"{name}.py", 88, name, source=f"{name}(batch)"))
    timeline.stacks = [forward, stall]
    timeline.samples = np.zeros(count + len(stalls), SAMPLE)
    timeline.samples["row"] = np.concatenate([rows, stalls])
    timeline.samples["stack"][count:] = 1
    timeline.samples["phase"] = np.where(timeline.samples["stack"], 4, 1)
    timeline.samples["seconds"] = np.concatenate([usual, extra[stalls]])
    if count > 52:
        timeline.events = [Event(52, "gc", timeline.start_s[52] + 0.01, 1.1, forward, name)]

    # Two syncs whose totals overlap in time. In words, 9 calls would sort after 10.
    timeline.call_sites = [
        CallSite("item", "host_sync", "cuda", forward),
        CallSite(name, "host_sync", "cuda", stall, shapes=name, module=name),
    ]
    timeline.calls = np.zeros(2 * count, CALL)
    timeline.calls["row"], timeline.calls["site"] = np.repeat(rows, 2), np.tile([0, 1], count)
    timeline.calls["start_s"] = np.repeat(timeline.start_s, 2) + np.tile([1e-3, 1.1e-3], count)
    timeline.calls["count"], timeline.calls["seconds"] = np.tile([9, 10], count), 2e-4
    return timeline


def make_ranks(ranks, count, late, period=10):
    """The others wait in backward for the stalls of rank `late`. No two clocks agree."""
    random = np.random.default_rng(1)
    stall = np.where(np.arange(count) % period == period - 1, 0.4, 0.0)
    timelines = []
    for rank in range(ranks):
        usual = 0.03 * random.lognormal(0, 0.01, count)
        timeline = Timeline.from_durations(usual + stall, rank=rank, world_size=ranks)
        timeline.start_s = timeline.start_s + 1000.0 * rank
        timeline.phases = {phase: usual * share for phase, share in SHARES.items()}
        timeline.phases["other"] = stall * (rank == late)
        timeline.phases["backward"] += stall * (rank != late)
        timelines.append(timeline)
    return timelines


def compare_on(before, after):
    """The page of a comparison between two timelines."""
    sides = [report_on(before)], [report_on(after)]
    return comparison_to_html(compare_reports(*sides), *sides)


def report_on(*timelines, source="runs/a"):
    return analyze_recording(Recording(list(timelines), source=source))


class GrowingFile:
    """Writes what a training process would."""

    def __init__(self, folder, rank=0, world_size=1, restart=0, pid=0):
        folder.mkdir(parents=True, exist_ok=True)
        self.path = folder / f"rank{rank}-{pid}-{restart:04}{format.SUFFIX}"
        self.writer, self.now = new_writer(), 0.0
        header = {"started": time.time(), "rank": rank, "world_size": world_size}
        self.writer.open(str(self.path), {**header, "restart": restart})
        self.spans = SpanWriter(self.writer)

    def add_steps(self, durations):
        for seconds in durations:
            self.spans.begin_step(self.now)
            self.now += seconds
            self.spans.end_step(self.now)
        self.writer.flush()
        return self

    def hang(self, seconds, line, source):
        self.writer.note("frame", line, "train.py", line, "train", True, source)
        self.writer.note("stack", line, [line])
        self.writer.note("open_step", self.now, seconds, line, time.time())
        self.writer.flush()

    def finish(self):
        self.writer.note("end", self.now)
        self.writer.flush()
        self.writer.close()
