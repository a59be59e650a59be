"""`data_wait` and `worker_start`."""

import numpy as np

from stepprof.analysis.deltas import Case, Explanation, Pile
from stepprof.analysis.ledger.timed import worker_starts
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Stack


def take(pile: Pile) -> None:
    pile.take(pile.diff.columns("worker_start"), "worker_start", _explain_start)
    pile.take(pile.diff.columns("data_wait"), "data_wait", _explain_wait)


def _explain_start(case: Case) -> Explanation:
    workers = _count_workers(case)
    return Explanation(
        f"Starting a pass over the loader took {case.against(worker_starts(case.run), duration)}"
        + (f": its {counted(workers, 'worker')} start afresh." if workers else "."),
        "pass persistent_workers=True to the DataLoader, or make its passes longer.",
        _loop_stack(case),
    )


def _explain_wait(case: Case) -> Explanation:
    workers = _count_workers(case)
    waiting = np.maximum(case.run.phase("data") - worker_starts(case.run), 0)
    evidence = f"Waiting for the next batch took {case.against(waiting, duration)}."
    if workers:
        evidence += f" The loader has {counted(workers, 'worker')}."
        fix = "raise num_workers or prefetch_factor, or make each sample cheaper to load."
    elif workers == 0:
        evidence += " It is loaded on the training thread."
        fix = "load in the background (num_workers > 0), or make each sample cheaper to load."
    else:
        fix = "give the DataLoader more workers, or make each sample cheaper to load."
    return Explanation(evidence, fix, case.stack or _loop_stack(case))


def _count_workers(case: Case) -> int | None:
    """Those of the loader that these steps waited for most."""
    run = case.run
    if not run.has("loader_workers"):
        workers: int | None = run.timeline.settings.get("loader_workers", 0 if run.live else None)
        return workers
    counts = run.counter("loader_workers")[case.rows].astype(int)
    return int(np.bincount(counts, run.phase("data")[case.rows]).argmax())


def _loop_stack(case: Case) -> Stack:
    fetches = case.events("loader") or [e for e in case.run.timeline.events if e.kind == "loader"]
    return max(fetches, key=lambda each: each.seconds).stack if fetches else ()
