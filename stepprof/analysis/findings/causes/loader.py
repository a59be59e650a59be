"""`data_wait`, `worker_start`, and the `cpu_contention` that the workers' thread pools cause."""

import math

import numpy as np

from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.causes.contention import CPU_CONTENTION
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.ledger.timed import worker_starts
from stepprof.analysis.run import Run
from stepprof.analysis.run.workers import WorkerLoad, select, worker_lines, worker_load
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Frame, Stack
from stepprof.recording.model import Floats, Workers

STARVED_SHARE = 0.15  # Of a step.
MIN_LINE_SHARE = 0.2  # Of the workers' time, for a line to be the finding's.
COMPUTING_SHARE, WAITING_SHARE = 0.7, 0.3
IDLE_WORKERS_SHARE = 0.5  # Workers that are busy for less of the time have batches in reserve.
MIN_POOL_SHARE = 0.5  # Of the CPU time of the thread that the pool works for.


def _claim_starts(unclaimed: UnclaimedTime) -> None:
    unclaimed.claim(unclaimed.diff.columns("worker_start"), "worker_start", _explain_start)


def _claim_crowded_pools(unclaimed: UnclaimedTime) -> None:
    if _has_crowded_pools(unclaimed.diff.run):
        columns = unclaimed.diff.columns("data_wait", "cpu_contention")
        unclaimed.claim(columns, "cpu_contention", _explain_pools, is_programs_fault=True)


def _claim_waits(unclaimed: UnclaimedTime) -> None:
    diff = unclaimed.diff
    unclaimed.claim(diff.columns("data_wait"), "data_wait", _explain_wait, is_bound=diff.is_steady)


def is_starved(run: Run) -> bool:
    """While the workers cannot keep up, a quicker step would only wait for them longer."""
    rows = run.settled_or_normal
    share = _waiting(run)[rows].sum() / max(run.duration[rows].sum(), 1e-12)
    return bool(run.timeline.settings.get("loader_workers")) and share > STARVED_SHARE


def _waiting(run: Run) -> Floats:
    return np.asarray(np.maximum(run.phase("data") - worker_starts(run), 0))


def _explain_start(evidence: Evidence) -> Explanation:
    workers = _count_workers(evidence)
    took = evidence.against(worker_starts(evidence.run), duration)
    return Explanation(
        f"Starting a pass over the loader took {took}"
        + (f": its {counted(workers, 'worker')} start afresh." if workers else "."),
        "pass persistent_workers=True to the DataLoader, or make its passes longer.",
        _loop_stack(evidence),
    )


def _explain_wait(evidence: Evidence) -> Explanation:
    count, workers = _count_workers(evidence), evidence.run.timeline.workers
    text = f"Waiting for the next batch took {evidence.against(_waiting(evidence.run), duration)}."
    if count and workers is not None:
        return _explain_workers(evidence, text, count, workers)
    if count:
        text += f" The loader has {counted(count, 'worker')}."
        fix = "raise num_workers or prefetch_factor, or make each sample cheaper to load."
    elif count == 0:
        text += " It is loaded on the training thread."
        fix = "load in the background (num_workers > 0), or make each sample cheaper to load."
    else:
        fix = "give the DataLoader more workers, or make each sample cheaper to load."
    return Explanation(text, fix, evidence.stack or _loop_stack(evidence))


def _explain_workers(evidence: Evidence, text: str, count: int, workers: Workers) -> Explanation:
    chosen, are_slow = _batches_behind(evidence, workers)
    load, (stack, share) = worker_load(chosen), _worker_stack(evidence, chosen)
    computing = load.cpu_s / load.unhindered_s
    doing = "computing" if computing > COMPUTING_SHARE else "partly waiting"
    doing = "mostly waiting, as for storage" if computing < WAITING_SHARE else doing
    text += f" The loader has {counted(count, 'worker')}, and"
    text += f" {'a slow' if are_slow else 'each'} batch takes {duration(load.seconds)}, {doing}."
    if evidence.diff.is_steady and _are_mostly_idle(evidence.run, load, count):
        text += " They keep up, so the wait is for handing the batches over."
        fix = "send fewer and smaller objects in each batch, such as one uint8 tensor."
        return Explanation(text, fix, evidence.stack or _loop_stack(evidence))
    if share:
        text += f" This line is {share:.0%} of that."
    cheaper = "make this line cheaper" if share else "make each sample cheaper to load"
    if are_slow:
        fix = f"{cheaper} for the slow samples, or raise prefetch_factor to bridge them."
    else:
        fix = _advise_on_workers(evidence.run, load, count, cheaper)
    return Explanation(text, fix, stack)


def _are_mostly_idle(run: Run, load: WorkerLoad, count: int) -> bool:
    rows = run.settled_or_normal
    working_s = load.seconds * run.counter("batches")[rows].sum() / count
    return bool(working_s < IDLE_WORKERS_SHARE * run.duration[rows].sum())


def _advise_on_workers(run: Run, load: WorkerLoad, count: int, cheaper: str) -> str:
    rows, cores = run.settled_or_normal, _count_cores(run)
    rest = np.maximum(run.duration - run.phase("data") - run.counter("runqueue_s"), 0)
    step_s = max(float(rest[rows].mean()), float(run.counter("device_s")[rows].mean()), 1e-6)
    batches_a_second = float(run.counter("batches")[rows].mean()) / step_s
    needed = math.ceil(batches_a_second * load.unhindered_s)
    trainer_cores = float(run.counter("process_cpu_s")[rows].mean()) / step_s
    trainer_cores = min(trainer_cores, run.timeline.settings.get("threads", 1))
    busy_cores = batches_a_second * load.cpu_s + trainer_cores
    if needed <= count and busy_cores <= cores:
        return f"{cheaper}, or raise prefetch_factor: on average the workers do keep up."
    if busy_cores <= cores:
        return f"raise num_workers to {needed}, which would keep up, or {cheaper}."
    useful = max(int(needed * cores / busy_cores), 1)
    more = f"up to {useful} would help" if useful > count else "more would not help"
    return (
        f"{cheaper}. It would take {counted(needed, 'worker')} and "
        f"{counted(math.ceil(busy_cores), 'core')} to keep up, and the job has {cores:g}: {more}."
    )


def _batches_behind(evidence: Evidence, workers: Workers) -> tuple[Workers, bool]:
    """The batches that these steps waited for, and whether those were unusually slow."""
    run, diff = evidence.run, evidence.diff
    since_s = run.timeline.start_s[evidence.rows[0]] if not diff.is_steady else -math.inf
    recent, slow = (select(workers, since_s, only_slow) for only_slow in (False, True))
    # Batches that all take too long also come in bursts, as each worker's turn comes round.
    if (
        not diff.is_pooled
        and slow.batches["seconds"].sum() > evidence.seconds * len(evidence.rows) / 2
    ):
        return slow, True
    return (recent if len(recent.batches) else workers), False


def _worker_stack(evidence: Evidence, workers: Workers) -> tuple[Stack, float]:
    """The line that holds most of the workers' time, and its share. Else the loop's own line."""
    lines, loop = worker_lines(workers), evidence.stack or _loop_stack(evidence)
    shares: dict[Frame | None, float] = {}
    for line in lines:
        key = line.site or line.library_site
        shares[key] = shares.get(key, 0) + line.share
    top = max(lines, key=lambda each: shares[each.site or each.library_site], default=None)
    if top is None or (share := shares[top.site or top.library_site]) < MIN_LINE_SHARE:
        return loop, 0.0
    outer = (top.site,) if top.site else tuple(frame for frame in loop if frame.user)
    return (*outer, *filter(None, [top.library_site])), share


def _has_crowded_pools(run: Run) -> bool:
    if run.timeline.workers is None:
        return False
    load, count = worker_load(run.timeline.workers), run.timeline.settings.get("loader_workers", 1)
    is_busy = load.pool_threads > 1 and load.pool_cpu_s > MIN_POOL_SHARE * load.cpu_s
    return is_busy and load.pool_threads * count > 2 * _count_cores(run)


def _explain_pools(evidence: Evidence) -> Explanation:
    run, workers = evidence.run, evidence.run.timeline.workers
    assert workers is not None
    count = run.timeline.settings.get("loader_workers", 1)
    return Explanation(
        f"The loader has {counted(count, 'worker')}, each with a pool of "
        f"{worker_load(workers).pool_threads} threads, on {_count_cores(run):g} cores. Waiting for "
        f"them and for a core took {evidence.took}.",
        "keep each worker to one thread: torch.set_num_threads(1), cv2.setNumThreads(0) or "
        "OMP_NUM_THREADS=1.",
        _worker_stack(evidence, workers)[0],
    )


def _count_cores(run: Run) -> float:
    settings = run.timeline.settings
    return float(min(settings.get("cores", math.inf), settings.get("core_quota") or math.inf))


def _count_workers(evidence: Evidence) -> int | None:
    """The number of workers of the loader that these steps waited for most."""
    run = evidence.run
    if not run.has("loader_workers"):
        workers: int | None = run.timeline.settings.get("loader_workers", 0 if run.live else None)
        return workers
    counts = run.counter("loader_workers")[evidence.rows].astype(int)
    return int(np.bincount(counts, run.phase("data")[evidence.rows]).argmax())


def _loop_stack(evidence: Evidence) -> Stack:
    fetches = evidence.events("loader") or [
        e for e in evidence.run.timeline.events if e.kind == "loader"
    ]
    return max(fetches, key=lambda each: each.seconds).stack if fetches else ()


DATA_WAIT = Cause("data_wait", "waiting for data", Tier.TIMED, _claim_waits)
CAUSES = [
    DATA_WAIT,
    Cause("worker_start", "loader workers restart", Tier.TIMED, _claim_starts),
    CPU_CONTENTION.shown_by(
        "worker_pools",
        Tier.TIMED,
        _claim_crowded_pools,
        before={"data_wait": "the pools are why batches are late, and more workers would be worse"},
    ),
]
