"""`data_wait` and `worker_start`."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Stack
from stepprof.recording.model import Ints


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    usual = run.timeline.settings.get("loader_workers", 0 if run.live else None)
    by_step = run.timeline.counters.get("loader_workers")
    starting = run.counter("loader_start_s") * ((usual if by_step is None else by_step) != 0)
    waiting = np.maximum(run.phase("data") - starting, 0)

    def workers_in(units: Ints) -> int | None:
        if by_step is None:
            return None if usual is None else int(usual)
        rows = contrast.rows_of(units)
        return int(np.bincount(by_step[rows].astype(int), run.phase("data")[rows]).argmax())

    def explain_start(units: Ints) -> Explanation:
        workers = workers_in(units)
        return Explanation(
            f"Starting a pass over the loader took {contrast.against(starting, units, duration)}"
            + (f": its {counted(workers, 'worker')} start afresh." if workers else "."),
            "pass persistent_workers=True to the DataLoader, or make its passes longer.",
            _stack(contrast, units),
        )

    def explain_wait(units: Ints) -> Explanation:
        workers = workers_in(units)
        evidence = f"Waiting for the next batch took {contrast.against(waiting, units, duration)}."
        if workers:
            evidence += f" The loader has {counted(workers, 'worker')}."
            fix = "raise num_workers or prefetch_factor, or make each sample cheaper to load."
        elif workers == 0:
            evidence += " It is loaded on the training thread."
            fix = "load in the background (num_workers > 0), or make each sample cheaper to load."
        else:
            fix = "give the DataLoader more workers, or make each sample cheaper to load."
        return Explanation(evidence, fix, _stack(contrast, units))

    yield Claim("worker_start", contrast.take(contrast.extra(starting)), explain_start)
    yield Claim("data_wait", contrast.take(contrast.extra(waiting)), explain_wait)


def _stack(contrast: Contrast, units: Ints) -> Stack:
    sampled = contrast.heaviest_stack(units, contrast.by_place("data_wait"))
    noted = [event for event in contrast.run.timeline.events if event.kind == "loader"]
    noted = contrast.events(units, "loader") or noted
    return sampled or (noted[-1].stack if noted else ())
