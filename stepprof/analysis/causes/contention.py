"""`gil_contention` and `cpu_contention`."""

import re
from collections.abc import Iterator

import numpy as np

from stepprof.analysis.contrast import Claim, Contrast, Explanation
from stepprof.analysis.units import counted, duration
from stepprof.recording.frames import Stack, user_frame
from stepprof.recording.model import Ints

HELD_GIL = 2
_WAITS = re.compile(r"\.(acquire|wait|get|join)\((timeout.*)?\)|\bsleep\(")
MIN_GIL_SHARE = 0.3
# While a pool's other threads wait for a core the training thread spins, and that goes unseen.
MIN_QUEUE_SHARE, MIN_LONE_QUEUE_SHARE = 0.3, 0.6


def claim_gil(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    samples = run.timeline.samples
    samples = samples[(samples["thread"] > 0) & (samples["row"] >= 0)]
    held = samples[samples["thread"] == HELD_GIL]
    if not len(held):
        return
    holding = run.timeline.sum_by_row(held["row"], held["seconds"])
    others = run.timeline.sum_by_row(samples["row"], samples["seconds"])
    off_cpu = contrast.extra(run.duration - run.counter("thread_cpu_s"))
    # On a busy machine that thread gets only a part of a core, so go by the CPU that was used.
    used = np.minimum(contrast.extra("process_cpu_s"), np.minimum(contrast.left, off_cpu))
    evident = contrast.extra(holding) >= MIN_GIL_SHARE * used
    evident &= contrast.extra(holding) >= MIN_GIL_SHARE / 2 * contrast.left
    if not contrast.steady:
        # Samples are too sparse for a short step; the counters of the steps beside one are not.
        beside = np.convolve(holding, np.ones(3))[1:-1] > 0
        elsewhere = contrast.extra(run.counter("process_cpu_s") - run.counter("thread_cpu_s"))
        seen = contrast.value(beside.astype(float)) - beside[contrast.reference].mean() > 0.5
        evident |= seen & (np.minimum(elsewhere, off_cpu) >= MIN_GIL_SHARE * contrast.left)
        # A thread that is always busy also runs through a stall that it did not cause.
        evident &= (
            holding[contrast.reference].sum()
            < MIN_GIL_SHARE * run.duration[contrast.reference].sum()
        )
    reach = np.minimum(off_cpu, contrast.extra(others)) if contrast.steady else contrast.left
    seconds = contrast.take(reach * evident)

    def explain(units: Ints) -> Explanation:
        inside = held[np.isin(held["row"], contrast.rows_of(units)[:, None] + (-1, 0, 1))]
        weights = np.bincount(inside["stack"], inside["seconds"])
        stacks = [run.timeline.stacks[n] for n in np.argsort(-weights)[: np.count_nonzero(weights)]]
        # By the time that the sampler has the GIL, the thread may have gone back to waiting.
        stack = next((each for each in stacks if not _is_waiting(each)), ())
        frame = user_frame(stacks[0])
        where = "ran this line and " if stack else f"in {frame.function}() " if frame else ""
        return Explanation(
            f"Another Python thread {where}held the GIL, using "
            f"{contrast.against(others, units, duration)} of CPU.",
            "move that work to another process, or into code that releases the GIL.",
            stack,
        )

    yield Claim("gil_contention", seconds, explain)


def _is_waiting(stack: Stack) -> bool:
    return not stack or bool(_WAITS.search(stack[-1].source or f".{stack[-1].function}()"))


def claim_cpu(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    queued, throttled, stolen = (
        contrast.extra(n) for n in ("runqueue_s", "throttled_s", "steal_s")
    )
    kept_off = np.maximum(queued, throttled) + stolen
    has_pool = run.timeline.settings.get("threads", 2) > 1
    evident = kept_off >= (MIN_QUEUE_SHARE if has_pool else MIN_LONE_QUEUE_SHARE) * contrast.left
    if not contrast.steady:  # on a machine that is always busy, more work means more waiting too
        usual_share = contrast.usual(run.counter("runqueue_s")) / (
            contrast.usual(run.duration) + 1e-9
        )
        evident &= kept_off >= np.minimum(1.5 * usual_share, 0.8) * contrast.left
    seconds = contrast.take(kept_off if contrast.steady else contrast.left * evident)

    def explain(units: Ints) -> Explanation:
        settings = run.timeline.settings
        wait = contrast.against(run.counter("runqueue_s"), units, duration)
        evidence = f"The training thread waited for a core for {wait}."
        fix = "stop or move the other work on this machine, or pin the job to cores of its own."
        if throttled[units].sum() > kept_off[units].sum() / 2:
            evidence += f" The cgroup's quota held it back for {duration(throttled[units].mean())}."
            fix = "raise the container's CPU limit, or run fewer threads and workers."
        elif stolen[units].sum() > kept_off[units].sum() / 2:
            evidence += f" The hypervisor took {duration(stolen[units].mean())} from each core."
            fix = "move the job to a machine that is not shared."
        elif settings.get("threads", 0) > settings.get("cores", np.inf):
            evidence += (
                f" {settings['threads']} threads share {counted(settings['cores'], 'core')}."
            )
            fix = "lower OMP_NUM_THREADS or torch.set_num_threads to the number of cores."
        return Explanation(evidence, fix)

    yield Claim("cpu_contention", seconds, explain)
