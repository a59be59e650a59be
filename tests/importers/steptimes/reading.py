"""Reads text as `stepprof report` would read a file that holds it."""

import random
import tempfile
from pathlib import Path

import pytest

from stepprof.analysis.analyze import analyze_recording
from stepprof.errors import StepprofError
from stepprof.importers import steptimes
from stepprof.importers.source import open_source


def read(content, **options):
    if isinstance(content, list):
        content = "".join(line + "\n" for line in content)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "input")
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        with open_source(path) as source:
            return steptimes.read(source, steptimes.Options(**options))


def timeline(content, **options):
    (only,) = read(content, **options).timelines
    return only


def refusal(content, **options):
    with pytest.raises(StepprofError) as raised:
        read(content, **options)
    assert "\n" not in str(raised.value)
    return str(raised.value)


def step_times(count=120, usual=0.25, slow=4.0, every=40):
    """Steps 1 to `count`, with a little noise and a stall at each multiple of `every`."""
    noise = random.Random(1)
    return [
        round((slow if step % every == 0 else usual) * noise.uniform(0.98, 1.02), 4)
        for step in range(1, count + 1)
    ]


def slow_steps(steps):
    typical = sorted(steps.duration_s)[len(steps) // 2]
    return steps.numbers[steps.duration_s > 1.5 * typical].tolist()


def report(content, **options):
    return analyze_recording(read(content, **options))


def stalls(found):
    """The cause and the period of each finding."""
    return [(each.cause, each.period) for each in found.findings]


def step_count(found):
    spans = found.timeline.spans
    return len(found.timeline) if spans is None else int(spans.sum())
