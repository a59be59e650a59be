"""`gc`: Python's garbage collector."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import duration
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import Ints


def claim(contrast: Contrast) -> Iterator[Claim]:
    seconds = contrast.take(contrast.extra("gc_s"))
    if not seconds.any():
        return
    _set_aside_samples(contrast)

    def explain(units: Ints) -> Explanation:
        events = contrast.events(units, "gc")
        by_line: dict[object, float] = defaultdict(float)
        stacks: dict[object, Stack] = {}
        for event in events:
            by_line[user_frame(event.stack)] += event.seconds
            stacks[user_frame(event.stack)] = event.stack
        line, on_line = max(by_line.items(), key=lambda item: item[1], default=(None, 0.0))
        in_all = sum(by_line.values())
        took = contrast.against(contrast.run.counter("gc_s"), units, duration)
        if sum(event.seconds for event in events if event.detail == "called") > in_all / 2:
            return Explanation(
                f"This line calls the garbage collector, which took {took}.",
                "remove the call or make it rarer; gc.freeze() after set-up makes each one cheap.",
                stacks[line],
            )
        # Any allocation can set it off, so a line matters only if it nearly always does.
        blamed = on_line > in_all / 2
        return Explanation(
            f"Python's collector ran by itself and took {took}."
            + (" Objects made on this line set it off." if blamed else ""),
            "call gc.freeze() once set-up is done, keep fewer Python objects alive "
            "(arrays in place of lists), or raise gc.set_threshold().",
            stacks[line] if blamed else (),
        )

    yield Claim("gc", seconds, explain)


def _set_aside_samples(contrast: Contrast) -> None:
    events = [e for e in contrast.run.timeline.events if e.kind == "gc" and e.row >= 0]
    frames = [user_frame(event.stack) for event in events]
    numbers = {frame: number for number, frame in enumerate(dict.fromkeys(frames))}
    extra = contrast.extra_by_key(
        np.array([event.row for event in events], dtype=np.int64),
        np.array([numbers[frame] for frame in frames], dtype=np.int64),
        np.array([event.seconds for event in events]),
    )
    for frame, number in numbers.items():
        if number in extra:
            contrast.set_aside(frame, extra[number])
