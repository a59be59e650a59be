"""Kernels of a known length, and a timer for the loops whose fixes are measured."""

import functools
import json
import time

import torch


@functools.cache
def cycles_per_second():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    rates = []
    for _ in range(4):
        start.record()
        torch.cuda._sleep(20_000_000)
        end.record()
        end.synchronize()
        rates.append(20_000_000 / start.elapsed_time(end) * 1e3)
    return max(rates)


def keep_busy(seconds):
    torch.cuda._sleep(int(seconds * cycles_per_second()))


def timed(steps, warmup=10):
    """Prints what a step took after the warm-up, by the device's clock where there is one."""
    marks = []

    def mark():
        if torch.cuda.is_initialized():
            marks.append(torch.cuda.Event(enable_timing=True))
            marks[-1].record()
        else:
            marks.append(time.perf_counter())

    for step in range(steps):
        if step == warmup:
            mark()
        yield step
    mark()
    if torch.cuda.is_initialized():
        marks[1].synchronize()
        marks = [0, marks[0].elapsed_time(marks[1]) / 1e3]
    print(json.dumps({"step_s": (marks[1] - marks[0]) / (steps - warmup)}), flush=True)
