"""`host_sync`, `device_copy` and `empty_cache`, from the calls that are timed in every step."""

from collections.abc import Iterator

import numpy as np

from stepprof.analysis.causes import allocator
from stepprof.analysis.contrast import Claim, Contrast, Explanation, total
from stepprof.analysis.run import Place, Run
from stepprof.analysis.units import counted, duration, place, size
from stepprof.recording.frames import is_nearby, user_frame
from stepprof.recording.model import CallSite, Floats, Ints

BULK_BYTES = 1e6
LONG_STEP_OPS = 4000  # CUDA queues about 1,000 launches, and many ops are views that launch none
MANY_READS = 50
MAX_S_BETWEEN_READS = 0.0002
FIXES = {
    "host_sync": "keep the value on the device (sum it there, use where()), and read it "
    "only when you log.",
    "to_host": "shrink the data on the device first, copy less often, or copy into pinned memory "
    "with non_blocking=True.",
    "to_device": "make the tensor on the device, or upload from pinned memory with "
    "non_blocking=True.",
    "cpu_op": "make and compute these tensors on the device: pass device= where they are created.",
    "allocator": allocator.GROWTH_FIX,
}
NOTHING_TO_FIX = "none needed: queued work ran meanwhile, so removing it would save almost nothing."


def claim(contrast: Contrast) -> Iterator[Claim]:
    run = contrast.run
    calls, sites = run.calls, run.timeline.call_sites
    if not contrast.steady and (evaluating := run.is_evaluations_call).any():
        calls = calls.copy()  # an evaluation's waits are its own time
        calls["seconds"] -= calls["waited_s"] * evaluating
        calls["waited_s"][evaluating] = calls["idle_s"][evaluating] = 0
    if run.live:  # a save's copies are in its samples
        saving = [label == "checkpoint" for label in run.call_site_labels]
        calls = calls[~np.array(saving, bool)[calls["site"]]]
    # The calls of one kind on one line count as one; in pooled steps, all those of one kind.
    keys = [(_kind(site), None if contrast.pooled else user_frame(site.stack)) for site in sites]
    numbers = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    groups = np.array([numbers[key] for key in keys], dtype=np.int64)[calls["site"]]
    costly = contrast.extra_by_key(calls["row"], groups, calls["seconds"])
    # Emptying the cache is quick itself: its cost lands later.
    emptying = [number for key, number in numbers.items() if key[0] == "empty_cache"]
    for group in dict.fromkeys([*costly, *np.intersect1d(emptying, groups).tolist()]):
        mine = calls[groups == group]
        columns = {
            name: run.timeline.sum_by_row(mine["row"], mine[name])
            for name in ("count", "seconds", "bytes", "waited_s", "idle_s")
        }
        inside = mine if group in emptying else mine[np.isin(mine["row"], contrast.rows)]
        cost = inside["seconds"] - inside["waited_s"] + inside["idle_s"] + 1e-9 * inside["count"]
        yield _claim(contrast, sites[int(np.bincount(inside["site"], cost).argmax())], columns)


def _kind(site: CallSite) -> str:
    return (
        site.op
        if site.op == "empty_cache"
        else site.kind + (site.direction or "") * (site.kind == "device_copy")
    )


def _claim(contrast: Contrast, site: CallSite, columns: dict[str, Floats]) -> Claim:
    explained = np.minimum(contrast.extra(columns["seconds"]), contrast.explained_wait)
    contrast.explained_wait = contrast.explained_wait - explained
    in_call = contrast.take(contrast.extra(columns["seconds"]) - explained)
    contrast.set_aside(user_frame(site.stack), in_call + explained)
    waited = np.minimum(contrast.extra(columns["waited_s"]), in_call)
    idle = np.minimum(contrast.extra(columns["idle_s"]), waited)
    # A sync that every step makes takes longer only because the device had more to do.
    routine = not contrast.pooled and (columns["count"][contrast.reference] > 0).mean() > 0.5
    same_calls = routine and not (contrast.extra(columns["count"]) >= 0.5).any()
    after: dict[Place, Floats] = {}
    later = np.zeros_like(in_call)
    if site.op == "empty_cache":
        later = contrast.take(allocator.refill_seconds(contrast, columns["count"]))
    elif site.direction == "to_host" and not contrast.pooled and not routine:
        after = _work_on_copy(contrast, site, contrast.extra(columns["bytes"]))
        between = _work_between_reads(contrast, site, contrast.extra(columns["count"]))
        after |= {each: np.maximum(s, after.get(each, 0)) for each, s in between.items()}
        later = contrast.take(total(after, in_call))
        for each, seconds in after.items():
            contrast.set_aside(each.frame, seconds)
    lost = in_call - waited + idle
    if contrast.run.on_device and not contrast.pooled:
        lost = np.minimum(lost + later, in_call - waited + contrast.extra(contrast.run.idle_s))
    else:
        lost = lost + later

    def explain(units: Ints) -> Explanation:
        def mean(seconds: Floats) -> str:
            return duration(seconds[units].mean())

        count, moved = (contrast.value(columns[name])[units].mean() for name in ("count", "bytes"))
        name = site.op.removeprefix("aten::")
        each = " a step" if contrast.steady else ""
        worker = "OneFlow" if site.device == "cpu" else "the device"
        if site.op == "empty_cache":
            allocs = contrast.extra("device_allocs")[units].mean()
            evidence = (
                f"Emptying the cache, and the {counted(round(allocs), 'allocation')} from the "
                f"driver that followed, took {mean(in_call + later)}{each}."
            )
            return Explanation(evidence, allocator.EMPTY_CACHE_FIX, site.stack)
        calls = counted(round(count, 1), "call") + each
        several = contrast.pooled and count > 1.5
        evidence = f"{calls} such as this {name}()" if several else f"{calls} of {name}()"
        evidence += f" took {mean(in_call)}"
        if site.kind == "device_copy" and moved:
            where = "device" if site.direction == "to_device" else "host"
            crosses = site.direction is not None and site.device != "cpu"
            evidence += f" and copied {size(moved)} to the {where}" if crosses else ""
        evidence += "."
        if waited[units].sum() > 0.1 * in_call[units].sum():
            evidence += (
                f" For {mean(waited)} of that {worker} was finishing earlier work;"
                f" it then idled for {mean(idle)}."
            )
            if _fills_launch_queue(contrast.run) and idle[units].sum() > 0.1 * waited[units].sum():
                evidence += " The launch queue limits how far the host could run ahead, so a fix"
                evidence += " may save much less."
            if site.kind == "device_copy" and (in_call - waited)[units].sum() > idle[units].sum():
                evidence += f" The other {mean(in_call - waited)} went to copying."
        if later[units].sum() > 0.1 * in_call[units].sum():
            frame = user_frame(contrast.heaviest_stack(units, after))
            evidence += f" Then {mean(later)} went to work on the CPU"
            evidence += f" at {place(frame)}." if frame is not None else "."
        fix = FIXES[site.direction or "to_host" if site.kind == "device_copy" else site.kind]
        is_wait = lost[units].sum() < 0.1 * waited[units].sum()
        return Explanation(evidence, NOTHING_TO_FIX if is_wait else fix, site.stack)

    silent = same_calls and waited.sum() > 0.5 * in_call.sum()
    return Claim(site.kind, in_call + later, explain, lost, waited, silent)


def _fills_launch_queue(run: Run) -> bool:
    ops = run.normal_trace.ops if run.live and run.normal_trace is not None else []
    return sum(op.calls for op in ops if op.site.device == "cuda") > LONG_STEP_OPS


def _work_on_copy(contrast: Contrast, site: CallSite, moved: Floats) -> dict[Place, Floats]:
    """Work on the lines just after a bulk download goes with it."""
    here = user_frame(site.stack)
    if here is None:
        return {}
    return {
        each: seconds * (moved >= BULK_BYTES)
        for each, seconds in contrast.by_place("user_code").items()
        if each.frame is not None
        and is_nearby(each.frame, here)
        and each.frame.line >= here.line
        and not each.in_model
        and not contrast.usual_by_place[each]
        and (contrast.extra("process_cpu_s") >= 0.5 * seconds).mean() > 0.5
    }


def _work_between_reads(contrast: Contrast, site: CallSite, count: Floats) -> dict[Place, Floats]:
    """Reading values one by one also costs the tiny ops that pick each of them out."""
    here = user_frame(site.stack)
    return {
        each: seconds * ((count >= MANY_READS) & (seconds < count * MAX_S_BETWEEN_READS))
        for each, seconds in contrast.by_place("user_code").items()
        if each.frame == here and (count >= MANY_READS).any()
    }
