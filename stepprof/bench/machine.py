"""Whether a benchmark had its cores to itself."""

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from stepprof.capture.core.threads.cpu_time import core_count

BUSY_SHARE = 0.1  # of the cores' time, taken by other programs
_IDLE_COLUMNS = (3, 4)  # of /proc/stat: idle and iowait


@contextlib.contextmanager
def note_other_load(notes: list[str]) -> Iterator[None]:
    """Add a note if other programs kept the cores busy. Workers must have ended by the exit."""
    start, before = time.monotonic(), _other_cpu_s()
    yield
    after = _other_cpu_s()
    if before is not None and after is not None:
        share = (after - before) / (time.monotonic() - start) / core_count()
        if share > BUSY_SHARE:
            notes.append(
                f"Other programs took {share:.0%} of the CPU meanwhile, so these times are "
                "unreliable, above all with several threads."
            )


def _other_cpu_s() -> float | None:
    try:
        lines = [line.split() for line in Path("/proc/stat").read_text().splitlines()]
    except OSError:
        return None
    ours = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = sum(
        int(value)
        for name, *values in lines
        if name in ours
        for column, value in enumerate(values[:8])
        if column not in _IDLE_COLUMNS
    )
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])
