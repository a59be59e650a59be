"""`allocator`: the device's pool grows, retries or is emptied; the host faults in new pages."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration, number, size
from stepprof.recording.frames import Stack
from stepprof.recording.model import Floats, Ints

MAX_ALLOCATION_S = 0.3
MIN_FORK_S = 0.005
MIN_KERNEL_SHARE = 0.35
MIN_FAULTS_PER_S = 1000  # huge pages fault 512 times less often
EMPTY_CACHE_FIX = "remove the empty_cache() call: PyTorch reuses the memory it has cached."
GROWTH_FIX = (
    "find what is kept from step to step (a list of tensors or of losses with their graphs), "
    "or allocate the largest buffer once."
)
PRESSURE_FIX = (
    "lower the peak (a smaller batch, fewer distinct shapes), or set "
    "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True against fragmentation."
)


def claim_device(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    if not run.has("device_allocs"):
        return
    allocs, retries = contrast.extra("device_allocs"), contrast.extra("device_retries")
    least = 0.02 if contrast.pooled else 0.5
    calls = allocs + contrast.extra("device_frees")
    busy = contrast.extra("thread_cpu_s") if run.has("thread_cpu_s") else contrast.left
    evident = (allocs >= least) & (busy >= 0.3 * contrast.left)
    # Allocations that normal steps make just as often are not what made these ones slow.
    evident &= allocs >= run.counter("device_allocs")[contrast.reference].mean()
    retried = retries >= least
    pressure = contrast.take(contrast.left * retried)
    growth = contrast.take(
        np.where(evident & (contrast.left <= calls * MAX_ALLOCATION_S), contrast.left, 0)
    )

    def explain_pressure(units: Ints) -> Explanation:
        return Explanation(
            f"Device memory ran out, so the allocator freed its cache and tried again "
            f"{counted(round(retries[units].mean(), 1), 'time')}, at "
            f"{size(contrast.value(run.counter('device_reserved_bytes'))[units].max())} reserved.",
            PRESSURE_FIX,
            _stack(contrast, units),
        )

    def explain_growth(units: Ints) -> Explanation:
        reserved = run.counter("device_reserved_bytes")
        grew = contrast.value(np.diff(reserved, prepend=reserved[0]))[units].mean()
        count = contrast.against(run.counter("device_allocs"), units, number)
        return Explanation(
            f"Allocations from the driver: {count}."
            + (
                f" The pool grew by {size(grew)} each time, to {size(reserved.max())}."
                if grew > 0
                else ""
            ),
            GROWTH_FIX,
            _stack(contrast, units),
        )

    yield Claim("allocator", pressure, explain_pressure)
    yield Claim("allocator", growth, explain_growth)


def claim_host(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    faults, kernel, cpu = (contrast.extra(n) for n in ("faults", "system_cpu_s", "process_cpu_s"))
    evident = (kernel >= MIN_KERNEL_SHARE * cpu) & (kernel >= MIN_KERNEL_SHARE / 2 * contrast.left)
    evident &= (faults >= MIN_FAULTS_PER_S * kernel) & (faults >= 10)
    # Reading a file into fresh memory faults too, and that is the file's cost.
    evident &= contrast.extra("written_bytes") < 1e6
    # Kernel time is counted in ticks, so one step can read low; its like vouch for it.
    if evident.sum() > 1:
        evident |= faults >= 0.7 * np.median(faults[evident])
    if run.timeline.settings.get("loader_workers"):
        # After workers are forked, every page faults when it is next written to.
        evident &= contrast.extra("loader_start_s") < MIN_FORK_S
    seconds = contrast.take(np.where(evident, 2 * cpu, 0))

    def explain(units: Ints) -> Explanation:
        resident = run.counter("rss_bytes")
        grew = float(np.median(contrast.value(np.diff(resident, prepend=resident[0]))[units]))
        kept = grew > 1e6
        count = contrast.against(run.counter("faults"), units, number)
        return Explanation(
            f"Page faults on fresh host memory: {count}, "
            f"with {duration(kernel[units].mean())} in the kernel."
            + (f" Resident memory grew by {size(grew)} each time." if kept else ""),
            GROWTH_FIX if kept else "allocate the buffer once and reuse it (out=, copy_).",
            _stack(contrast, units),
        )

    yield Claim("allocator", seconds, explain)


def refill_seconds(contrast: Contrast, emptied: Floats) -> Floats:
    """What allocating again costs, in the steps that emptied the cache and the ones after."""
    run = contrast.run
    allocs = contrast.extra("device_allocs")
    if contrast.pooled:
        return allocs * allocation_seconds(run)
    after = (emptied + np.append(0, emptied[:-1]))[contrast.rows] > 0
    return np.where(after & (allocs >= 0.5), allocs * MAX_ALLOCATION_S, 0)


def allocation_seconds(run: Run) -> float:
    """One allocation from the driver, as the traced steps timed it."""
    ops = [op for trace in run.timeline.traces for op in trace.ops if op.site.kind == "allocator"]
    each = [op.seconds / op.calls for op in ops if not op.explicit]
    return float(np.median(each)) if each else 0.0


def _stack(contrast: Contrast, units: Ints) -> Stack:
    return contrast.heaviest_stack(units, contrast.by_place("user_code"))
