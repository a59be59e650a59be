"""What the name given to `--step-on` fits in a trace, described as spans."""

import re
from collections.abc import Iterator

from stepprof.importers.activity import vocabulary as words
from stepprof.importers.activity.intervals import on_one_thread
from stepprof.importers.activity.model import Activity
from stepprof.importers.activity.signs import fetches_in, first_work
from stepprof.importers.activity.spans import Description, call_of, instants, lasting, merge
from stepprof.recording.model import Rows
from stepprof.steps import calls
from stepprof.steps.marks import dotted

_PHASE_KINDS = {
    "data": calls.FETCH,
    "forward": calls.FORWARD,
    "backward": calls.BACKWARD,
    "optimizer": calls.UPDATE,
}
_PHASE_RANGES = {
    "forward": (words.FORWARD, words.WRAPPER_FORWARD),
    "backward": (words.BACKWARD,),
    "optimizer": (words.OPTIMIZER_STEP, words.OPTIMIZER),
}


def describe_named(activity: Activity, name: str) -> Iterator[Description]:
    for kind, found in _candidates(activity, name):
        if not len(found):
            continue
        found = on_one_thread(found)
        if kind == calls.UPDATE:
            call = call_of(kind, name=dotted(name.removesuffix(".step")))
            series = [first_work(activity, found), instants(call, found["end"])]
        else:
            series = [lasting(call_of(kind, name=name), found)]
        yield Description(merge(series, activity.end), int(found["thread"][0]), step_on=name)


def _candidates(activity: Activity, name: str) -> Iterator[tuple[int, Rows]]:
    """The spans that the name may mean, the likeliest first, each with its kind of call."""
    ranges, functions = activity.ranges, activity.functions
    kind = _PHASE_KINDS.get(name, calls.PHASE)
    if name == "data":
        yield kind, fetches_in(activity, ranges)
    for pattern in _PHASE_RANGES.get(name, ()):
        yield kind, activity.named(ranges, pattern)
    yield kind, activity.named(ranges, re.compile(rf"^{re.escape(name)}$"))
    yield kind, activity.named(ranges, re.compile(rf"^{re.escape(name)}[\W_]+\d+$"))

    optimizer = re.escape(dotted(name.removesuffix(".step")).rpartition(".")[2])
    yield calls.UPDATE, activity.named(ranges, re.compile(rf"^Optimizer\.step#{optimizer}\.step$"))

    *qualifiers, last = map(re.escape, dotted(name).split("."))
    yield kind, activity.named(functions, re.compile(rf"^nn\.Module: {last}(_\d+)?$"))
    # A trace holds no class names for functions, so only a file's name can narrow one down.
    for file in qualifiers[-1:]:
        in_file = rf"(^|[/\\]){file}([/\\]__init__)?\.py\(\d+\): {last}$"
        yield kind, activity.named(functions, re.compile(in_file))
    yield kind, activity.named(functions, re.compile(rf"\(\d+\): {last}$"))
