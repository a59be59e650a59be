"""`host_sync`, `device_copy` and the like, from the calls that are timed in every step."""

from functools import partial

import numpy as np

from stepprof.analysis.changes.memory import KEEP_LESS
from stepprof.analysis.changes.syncs import MAKE_ON_DEVICE
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.causes.sync_advice import NOTHING_TO_FIX, advise_on_sync
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.ledger import Account
from stepprof.analysis.ledger.timed import call_account, evaluation_share
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration, place, size
from stepprof.recording.frames import Frame, is_nearby
from stepprof.recording.model import Bools, Floats, Rows

BULK_BYTES = 1e6
LONG_STEP_OPS = 4000  # CUDA queues about 1,000 launches, and many ops launch none.
COPYING_SHARE = 0.3  # Of the loss, for the advice to be about the copy and not about its wait.
REGULAR_SHARE = 0.1  # A line that calls in fewer of the steps is not counted as one of them.
MANY_READS = 50
MAX_S_BETWEEN_READS = 0.0002
CHANGE_FOR_KIND = {"cpu_op": MAKE_ON_DEVICE, "allocator": KEEP_LESS}


def _claim_calls(unclaimed: UnclaimedTime) -> None:
    """Each timed call goes to its own kind of cause: a sync, a copy, a CPU op or an allocation."""
    diff = unclaimed.diff
    # Evaluation's reads have their waits booked to it, so they are no part of the loop's own syncs.
    evaluating = _lines_in_evaluation(diff.run)
    kinds = [
        (a.cause, a.detail, diff.run.line_of(a.stack) in evaluating) if is_call(a) else None
        for a in diff.accounts
    ]
    for kind in dict.fromkeys(filter(None, kinds)):
        alike = np.array([each == kind for each in kinds], bool)
        for group in unclaimed.stalling_together(alike) if kind[1] != "empty_cache" else ():
            calls = calls_of(diff.run, [diff.accounts[n] for n in np.flatnonzero(group)])
            which = group | _work_on_the_values(unclaimed, group, calls)
            unclaimed.claim(which, kind[0], partial(_explain, calls))


def _lines_in_evaluation(run: Run) -> set[Frame | None]:
    sites = run.calls["site"]
    is_mostly = np.bincount(sites, evaluation_share(run)) > np.bincount(sites) / 2
    return {run.line_of(run.timeline.call_sites[n].stack) for n in np.flatnonzero(is_mostly)}


def is_call(account: Account) -> bool:
    return account.is_timed and account.cause in ("host_sync", "device_copy", "cpu_op", "allocator")


def calls_of(run: Run, accounts: list[Account]) -> Rows:
    def key(account: Account) -> tuple[str, str, Frame | None]:
        return account.cause, account.detail, run.line_of(account.stack)

    keys, sites = set(map(key, accounts)), map(call_account, run.timeline.call_sites)
    is_theirs = np.array([key(each) in keys for each in sites], bool)
    return run.calls.compress(is_theirs[run.calls["site"]])


def per_step(run: Run, calls: Rows, name: str) -> Floats:
    return run.timeline.sum_by_row(calls["row"], np.nan_to_num(calls[name]))


def _work_on_the_values(unclaimed: UnclaimedTime, group: Bools, calls: Rows) -> Bools:
    """Reading values one by one also costs the tiny ops that pick them out. And what the lines just
    after a bulk download compute goes with that download."""
    diff, sites = unclaimed.diff, unclaimed.diff.run.timeline.call_sites
    here = diff.accounts[int((unclaimed.cells.sum(axis=0) * group).argmax())].line
    reads = all(sites[number].direction == "to_host" for number in np.unique(calls["site"]))
    if diff.is_pooled or here is None or not reads:
        return np.zeros_like(group)
    count, moved = (diff.extra(per_step(diff.run, calls, n))[:, None] for n in ("count", "bytes"))
    # Whether a line shows as `cpu_op` depends only on whether a slow step happened to be traced.
    is_host_work = diff.is_plain | diff.columns("cpu_op")
    lines = [a.line if kept else None for a, kept in zip(diff.accounts, is_host_work, strict=True)]
    on_line = np.array([line == here for line in lines], bool)
    picking = on_line & (count >= MANY_READS) & (unclaimed.cells < count * MAX_S_BETWEEN_READS)
    follows = [
        line is not None and is_nearby(line, here) and line.line >= here.line for line in lines
    ]
    # This is judged once for all the steps, since a line is either a part of the job or not.
    busy_s = (diff.extra("process_cpu_s") + diff.extra("runqueue_s"))[:, None]
    computing = unclaimed.cells.sum(axis=0) <= 2 * (busy_s * (unclaimed.cells > 0)).sum(axis=0)
    using = np.array(follows, bool) & diff.is_rare & ~diff.in_model & (moved >= BULK_BYTES)
    return np.asarray(picking | (using & computing))


def _explain(calls: Rows, evidence: Evidence) -> Explanation:
    run, diff, delta = evidence.run, evidence.diff, evidence.delta
    calls = calls[np.isin(calls["row"], evidence.rows)]
    cost = np.nan_to_num(calls["seconds"] - calls["waited_s"] + calls["idle_s"])
    costs = np.bincount(calls["site"], cost + 1e-9 * calls["count"])
    site = run.timeline.call_sites[int(costs.argmax())]
    in_calls = sum(seconds for account, seconds in evidence.accounts if account.is_timed)
    waited, lost = evidence.mean(delta.waited), evidence.mean(delta.lost)
    idle = waited - evidence.mean(delta.part_of(diff.overlapped))
    count = max(round(float(np.median(per_step(run, calls, "count")[evidence.rows]))), 1)
    is_regular = np.bincount(calls["site"]) > REGULAR_SHARE * np.bincount(calls["site"]).max()
    lines = {run.line_of(run.timeline.call_sites[n].stack) for n in np.flatnonzero(is_regular)}
    others = len(lines - {run.line_of(site.stack)})
    name, each = site.op.removeprefix("aten::"), " a step" if diff.is_steady else ""
    if others:
        text = f"This {name}() and the like on {counted(others, 'other line')} were called "
        text += f"{counted(count, 'time')}{each}, which took {duration(in_calls)}"
    else:
        text = f"{counted(count, 'call')} of {name}() took {duration(in_calls)}{each}"
    moved = evidence.now(per_step(run, calls, "bytes"))
    if site.kind == "device_copy" and moved and site.direction and site.device != "cpu":
        text += f" and copied {size(moved)} to the {site.direction.removeprefix('to_')}"
    text += "."
    if waited > 0.1 * in_calls:
        worker = "OneFlow" if site.device == "cpu" else "the device"
        text += f" For {duration(waited)} of that {worker} was finishing earlier work"
        # A replay has the better figure for what the idling after it costs.
        text += "." if delta.lost_range else f"; it then idled for {duration(max(idle, 0))}."
        if not delta.lost_range and _fills_launch_queue(run) and idle > 0.1 * waited:
            text += " The launch queue limits how far the host could run ahead, so a fix"
            text += " may save much less."
        if site.kind == "device_copy" and in_calls - waited > idle:
            text += f" The other {duration(in_calls - waited)} went to copying."
    if (later := evidence.seconds - in_calls) > 0.1 * in_calls:
        line = next(account.line for account, _ in evidence.accounts if not account.is_timed)
        text += f" Then {duration(later)} went to work on the CPU"
        text += f" at {place(line)}." if line is not None else "."
    if lost < 0.1 * waited:
        return Explanation(text, NOTHING_TO_FIX, site.stack)
    if site.kind in CHANGE_FOR_KIND:
        return Explanation(text, evidence.advise(CHANGE_FOR_KIND[site.kind]), site.stack)
    is_copying = evidence.seconds - waited > COPYING_SHARE * lost
    partners, fix = advise_on_sync(evidence, site, is_copying)
    return Explanation(text + partners, fix, site.stack)


def _fills_launch_queue(run: Run) -> bool:
    ops = run.normal_trace.ops if run.live and run.normal_trace is not None else []
    return sum(op.calls for op in ops if op.site.device == "cuda") > LONG_STEP_OPS


HOST_SYNC = Cause(
    "host_sync",
    "host sync",
    Tier.TIMED,
    _claim_calls,
    after=dict.fromkeys(
        ("checkpoint", "data_wait", "gc", "logging", "recompile", "worker_start"),
        "the device's idle time is promised once, and first to work that the host really does",
    ),
)
CAUSES = [HOST_SYNC, Cause("device_copy", "blocking copy")]
