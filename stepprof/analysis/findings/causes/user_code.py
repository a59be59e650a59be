"""`user_code`, where a line takes the extra time, and `unknown`, where no line stands out."""

import numpy as np

from stepprof.analysis.findings.deltas import PRESENT_SHARE, Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.significance import stands_out
from stepprof.analysis.units import duration, size
from stepprof.recording.model import Bools

DOMINANT_SHARE = 0.6
LONG_STALL_S = 0.2
MIN_GROWTH_BYTES = 20e6


def take_rare_lines(unclaimed: UnclaimedTime) -> None:
    """Lines that normal steps do not run."""
    diff = unclaimed.diff
    # A job that a trainer does now and then, such as a rollout, also runs the model's usual code.
    for line in diff.run.trainer_lines:
        on_line = diff.is_plain & np.array([each.line == line for each in diff.accounts], bool)
        is_busy = unclaimed.left(on_line & diff.is_rare) > PRESENT_SHARE * diff.excess
        unclaimed.claim(
            (is_busy & _was_running(unclaimed))[:, None] & on_line, "user_code", _explain
        )
    for group in unclaimed.stalling_together(diff.is_plain & diff.is_rare):
        # A pause of the whole process lands on any line, but not twice on a rare one.
        recurs = diff.is_pooled or (unclaimed.left(group) > diff.excess / 2).sum() > 1
        unclaimed.claim((_was_running(unclaimed) | recurs)[:, None] & group, "user_code", _explain)


def take_usual_lines(unclaimed: UnclaimedTime) -> None:
    """A line that every step runs is to blame only if the extra time is nearly all there."""
    diff = unclaimed.diff
    left, running = (
        unclaimed.left(diff.is_plain | diff.columns("cpu_contention")),
        _was_running(unclaimed),
    )
    columns: dict[object, list[int]] = {}
    for column in np.flatnonzero(diff.is_plain & diff.has_line):
        columns.setdefault(diff.accounts[column].line, []).append(int(column))
    for own in columns.values():
        line = np.isin(np.arange(len(diff.accounts)), own)
        seconds = unclaimed.left(line)
        blamed = (seconds > DOMINANT_SHARE * left) & running
        if blamed.any():
            blamed &= stands_out(diff, np.array(own), seconds)
        if diff.is_pooled or blamed.sum() > 2 or (seconds[blamed] > LONG_STALL_S).any():
            unclaimed.claim(blamed[:, None] & line, "user_code", _explain)


def _was_running(unclaimed: UnclaimedTime) -> Bools:
    return unclaimed.diff.extra("frozen_s") < unclaimed.diff.excess / 2


def _explain(case: Evidence) -> Explanation:
    diff, line = case.diff, next(iter(case.lines))
    on_line = np.array([each.line == line and each.is_plain for each in diff.accounts], bool)
    usual = case.mean(diff.before[:, on_line].sum(axis=1))
    if len(lines := case.name_lines()) > 1:
        evidence = f"{case.took} went to {', '.join(lines)}"
    else:
        evidence = f"This line took {case.took}" + " more" * bool(usual)
    if case.run.has("thread_cpu_s"):
        busy = case.extra("thread_cpu_s") / case.mean(diff.excess)
        evidence += ", computing" if busy > 0.7 else ", waiting" if busy < 0.2 else ""
    evidence += (
        f". It normally takes {duration(usual)}."
        if usual
        else ". Normal steps spend no time there."
    )
    if case.now("new_shapes") > 0.5 > case.usual("new_shapes") and not diff.is_pooled:
        evidence += " These steps were also the first with their input shapes."
    if diff.is_pooled and (growth := case.extra("rss_bytes")) > MIN_GROWTH_BYTES:
        evidence += f" Resident memory grew by {size(growth)} meanwhile."
    fix = "make this line cheaper, run it less often, or move it off the training thread."
    if diff.is_pooled and usual:
        fix = "look for what has grown or changed under this line: a list, hooks, a graph."
    return Explanation(evidence, fix)


def explain_unknown(case: Evidence) -> Explanation:
    run, diff = case.run, case.diff
    evidence, extra = "", case.mean(diff.excess)
    if case.extra("frozen_s") > extra / 2:
        evidence += " The whole process stood still: it was paused, or blocked holding the GIL."
    phases = {name: case.extra(run.phase(name)) for name in run.timeline.phases}
    longest = max(phases, key=phases.__getitem__, default="other")
    if lines := case.name_lines():
        evidence += f" The time went to {', '.join(lines)}."
    elif longest != "other" and phases[longest] > extra / 2:
        evidence += f" Most of the extra time is in the {longest} phase."
    fix = "see what else the machine did at those times, or trace one with --trace-steps."
    if not run.live:
        evidence += " The source does not show why."
        fix = "record the job with `stepprof run` to get the cause and the line."
    if run.timeline.ends_with_profiler and case.rows.min() == len(run.timeline) - 1:
        evidence += " It is the trace's last, so it may only hold the profiler's own stop."
        fix = "perhaps none: see whether the step is slow in a longer trace too."
    return Explanation(evidence.strip(), fix, ())
