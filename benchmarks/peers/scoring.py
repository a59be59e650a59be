"""Scores each tool's output, left in a folder, as (period, cause, line). RULES says how."""

import contextlib
import json
import re
import sqlite3
from collections import Counter, defaultdict
from itertools import pairwise
from pathlib import Path
from statistics import mode
from typing import Any

import stepprof
from peers.faults import FAULTS, LINES, PROGRAMS, STEPS, Fault
from peers.traceml_service import RUN_NAME

HEAVY_SHARE = 0.1
BURST_GAP_S = 0.05
NAMED, SHOWN, PHASE, FUNCTION, MISSED = "**named**", "shown", "phase", "function", "no"
NO_ALARM, NO_VERDICT = "no alarm", "no verdict"

RULES = f"""\
- **named**: the verdict states it. For stepprof only the first finding counts.
- shown: no verdict, but the output holds it for a reader who looks.
  - Period: the commonest gap between the slowest steps is the planted one. py-spy has no steps:
    the planted line comes in as many bursts as were planted, give or take one.
  - Cause: a frame, event or source line that gives it away holds {HEAVY_SHARE:.0%} of the loop's
    time, and none does in the healthy run.
  - Line: the planted line holds {HEAVY_SHARE:.0%} of the loop's time as the program's innermost.
- function: as for a line, but only its function is given.
- phase: the verdict points outside the forward, backward and optimizer phases, and lists
  several possible causes.
- n/a: the fault has no period."""

Score = tuple[str, str, str]


def read_json(path: Path) -> Any:
    return json.loads(path.read_text())


def period_in(step_times: list[float], fault: Fault) -> str:
    if fault.period is None:
        return MISSED
    after_first = sorted(range(1, len(step_times)), key=step_times.__getitem__)
    slowest = sorted(after_first[-(STEPS // fault.period) :])
    return SHOWN if mode(b - a for a, b in pairwise(slowest)) == fault.period else MISSED


def heavy(seconds: dict[Any, float], loop_s: float) -> set[Any]:
    return {key for key, spent in seconds.items() if spent >= HEAVY_SHARE * loop_s}


def cause_in(names: set[str], fault: Fault) -> str:
    return SHOWN if any(re.search(fault.sign, name) for name in names) else MISSED


def check_signs(names: set[str]) -> str:
    """A sign that a healthy run shows too would earn credit for nothing."""
    shown = [fault.name for fault in FAULTS if cause_in(names, fault) == SHOWN]
    return f"shows the signs of {', '.join(shown)}" if shown else NO_VERDICT


def score_stepprof(folder: Path, fault: Fault | None) -> Score | str:
    findings = stepprof.analyze(folder).to_dict()["findings"]
    if fault is None:
        return "alarm: " + ", ".join(each["cause"] for each in findings) if findings else NO_ALARM
    if not findings:
        return MISSED, MISSED, MISSED
    period, cause, site = (findings[0][key] for key in ("period", "cause", "site"))
    on_beat = period and fault.period and abs(period / fault.period - 1) <= 0.02
    on_line = site and (site["file"], site["line"]) == (str(PROGRAMS), fault.line)
    return (
        NAMED if on_beat else MISSED,
        NAMED if cause == fault.cause else f"no ({cause})",
        NAMED if on_line else MISSED,
    )


def score_traceml(folder: Path, fault: Fault | None) -> Score | str:
    summary = read_json(folder / RUN_NAME / "final_summary.json")
    issues = [summary["primary_diagnosis"], *summary["step_time"]["issues"]]
    # Being bound by compute is what a healthy run should be.
    kinds = {each["kind"] for each in issues if each["severity"] in ("warn", "crit")}
    kinds -= {"COMPUTE_BOUND"}
    if fault is None:
        return "alarm: " + ", ".join(sorted(kinds)) if kinds else NO_ALARM
    kind, credit = (
        ("INPUT_BOUND", NAMED) if fault.cause == "data_wait" else ("RESIDUAL_HEAVY", PHASE)
    )
    history = folder / RUN_NAME / "aggregator" / "telemetry"
    with contextlib.closing(sqlite3.connect(history)) as database:
        rows = database.execute("SELECT events_json FROM step_time_samples ORDER BY step")
        steps = [json.loads(events) for (events,) in rows]
    parts = ("_traceml_internal:dataloader_next", "_traceml_internal:step_time")
    times = [sum(step[part]["cpu"]["cpu_ms"] for part in parts) for step in steps]
    on_line = re.search(rf"{PROGRAMS.name}\D{{1,10}}{fault.line}\b", json.dumps([summary, steps]))
    return (
        period_in(times, fault),
        credit if kind in kinds else f"no ({summary['primary_diagnosis']['status'].lower()})",
        SHOWN if on_line else MISSED,
    )


def score_torch_profiler(folder: Path, fault: Fault | None) -> Score | str:
    events = [each for each in read_json(folder / "trace.json")["traceEvents"] if "dur" in each]
    events.sort(key=lambda event: (event["ts"], -event["dur"]))
    times = [each["dur"] for each in events if each["name"].startswith("ProfilerStep#")]
    by_name: dict[str, float] = defaultdict(float)
    for event in events:
        by_name[event["name"]] += event["dur"]
    names = heavy(by_name, sum(times))
    if fault is None:
        return check_signs(names)
    places = heavy(own_time_of_program_frames(events), sum(times))
    # A frame carries its function's first line, or the line that it was on as profiling began.
    on_line = any(f"({fault.line}): " in place for place in places)
    in_function = any(place.endswith(f"): {fault.function}") for place in places)
    line = SHOWN if on_line else FUNCTION if in_function else MISSED
    return period_in(times, fault), cause_in(names, fault), line


def own_time_of_program_frames(events: list[dict[str, Any]]) -> dict[str, float]:
    own: dict[str, float] = defaultdict(float)
    stacks: dict[int, list[dict[str, Any]]] = defaultdict(list)
    for event in (each for each in events if f"{PROGRAMS.name}(" in each["name"]):
        stack = stacks[event["tid"]]
        while stack and stack[-1]["ts"] + stack[-1]["dur"] <= event["ts"]:
            stack.pop()
        if stack:
            own[stack[-1]["name"]] -= event["dur"]
        own[event["name"]] += event["dur"]
        stack.append(event)
    return own


def score_py_spy(folder: Path, fault: Fault | None) -> Score | str:
    profile = read_json(folder / "speedscope.json")
    frames, program = profile["shared"]["frames"], fault.name if fault else "healthy"
    by_name: Counter[str] = Counter()
    by_line: Counter[int] = Counter()
    loop_samples = bursts = 0
    for thread in profile["profiles"]:
        since_planted_s = BURST_GAP_S
        for sample, seconds in zip(thread["samples"], thread["weights"], strict=True):
            stack = [frames[index] for index in sample]
            own = [frame for frame in stack if frame["file"] == str(PROGRAMS)]
            in_loop = any(frame["name"] == program for frame in own)
            if not own or (own[0]["name"] == "<module>" and not in_loop):  # start-up
                continue
            loop_samples += in_loop
            line = own[-1]["line"]
            by_line[line] += 1
            by_name.update({frame["name"] for frame in stack} | {LINES[line - 1].split("#")[0]})
            planted = fault is not None and line == fault.line
            bursts += planted and since_planted_s >= BURST_GAP_S
            since_planted_s = 0 if planted else since_planted_s + seconds
    names = heavy(dict(by_name), loop_samples)
    if fault is None:
        return check_signs(names)
    return (
        SHOWN if fault.period and abs(bursts - STEPS // fault.period) <= 1 else MISSED,
        cause_in(names, fault),
        SHOWN if fault.line in heavy(dict(by_line), loop_samples) else MISSED,
    )
