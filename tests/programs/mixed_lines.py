"""Loops whose lines time themselves. Only the `op` line needs a framework.

    python mixed_lines.py python=3,sleep=1,op=1 [--seconds 4] [--thread] [--beside python]

It prints the seconds of each line, the line numbers and the median step as JSON.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import statistics
import sys
import threading
import time
from time import perf_counter

KINDS = ("python", "c_call", "op", "sleep")


def count(turns):
    total = 0
    for turn in range(turns):
        total += turn * turn


def size_for(work, milliseconds, trial):
    """The argument with which `work` takes this long."""
    times = []
    for _ in range(7):
        began = perf_counter()
        work(trial)
        times.append(perf_counter() - began)
    return int(trial * milliseconds * 1e-3 / min(times))


def make_op(milliseconds, with_torch):
    """A call that computes without the GIL."""
    if not with_torch:
        data = memoryview(bytes(1 << 24))
        size = size_for(lambda size: hashlib.sha256(data[:size]), milliseconds, 1 << 18)
        return lambda: hashlib.sha256(data[:size])
    import torch

    torch.set_num_threads(1)
    left, right = torch.ones(20_000, 256), torch.ones(256, 256)
    rows = left[: size_for(lambda rows: left[:rows] @ right, milliseconds, 256)]
    return lambda: rows @ right


@functools.cache
def calibrate(mix, with_torch):
    """Runs in one process share their sizes, so that their steps can be compared."""
    wanted = {kind: float(ms) for kind, ms in (part.split("=") for part in mix.split(","))}
    turns = size_for(count, wanted.get("python", 0), 20_000)
    terms = size_for(lambda terms: sum(range(terms)), wanted.get("c_call", 0), 50_000)
    op = make_op(wanted["op"], with_torch) if "op" in wanted else None
    return turns, terms, op, wanted.get("sleep", 0) * 1e-3


def loop(steps, turns, terms, op, sleep_s, marks):
    for _ in steps:
        start = perf_counter()
        turns and count(turns)  # <python>
        after_python = perf_counter()
        terms and sum(range(terms))  # <c_call>
        after_c_call = perf_counter()
        op and op()  # <op>
        after_op = perf_counter()
        sleep_s and time.sleep(sleep_s)  # <sleep>
        marks.append((start, after_python, after_c_call, after_op, perf_counter()))


def line_numbers():
    with open(__file__) as file:
        lines = [line.rstrip() for line in file]
    return {k: n for n, line in enumerate(lines, 1) for k in KINDS if line.endswith(f"# <{k}>")}


def for_seconds(seconds):
    until = perf_counter() + seconds
    while perf_counter() < until:
        yield


@contextlib.contextmanager
def busy_thread(kind):
    done, data = threading.Event(), bytes(1 << 24)

    def work():
        while not done.is_set():
            count(100_000) if kind == "python" else hashlib.sha256(data)

    thread = threading.Thread(target=work)
    thread.start()
    yield
    done.set()
    thread.join()


def measure(mix, seconds, *, thread=False, beside=None, out=None, with_torch=False):
    """With `out`, the loop is recorded into that folder."""
    work = calibrate(mix, with_torch)
    marks = []

    def train():
        with contextlib.ExitStack() as stack:
            steps = for_seconds(seconds)
            if out:
                import stepprof

                profile = stepprof.profile(out, quiet=True, trace_steps=())
                steps = stack.enter_context(profile).steps(steps)
            loop(steps, *work, marks)

    with busy_thread(beside) if beside else contextlib.nullcontext():
        if thread:
            trainer = threading.Thread(target=train)
            trainer.start()
            trainer.join()
        else:
            train()
    return {
        "seconds": {k: sum(m[i + 1] - m[i] for m in marks) for i, k in enumerate(KINDS)},
        "loop_s": marks[-1][-1] - marks[0][0],
        "lines": line_numbers(),
        "step_s": statistics.median(each[-1] - each[0] for each in marks),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("mix", help="milliseconds for each kind of line")
    parser.add_argument("--seconds", type=float, default=4.5)
    parser.add_argument("--thread", action="store_true", help="train outside the main thread")
    parser.add_argument("--beside", choices=["python", "no_gil"], help="a busy thread")
    parser.add_argument("--out", help="record with stepprof into this folder")
    parser.add_argument("--with-torch", action="store_true")
    json.dump(measure(**vars(parser.parse_args())), sys.stdout)
    print()
