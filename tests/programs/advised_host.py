"""Stalls on the host. The first argument names one, and a second is the advice to follow."""

import gc
import multiprocessing
import os
import sys
import tempfile
import threading
import time
from collections import deque

import torch
from advice_text import ADVICE, quoted
from small import make, spin, train
from torch import nn

model, optimizer = make()


def every(period, job, steps=80):
    """Advice to do a thing less often is taken to mean a quarter as often."""
    period *= 4 if "less often" in ADVICE or "rarer" in ADVICE else 1
    for step in range(1, steps + 1):
        train(model, optimizer)
        if step % period == 0:
            job()


def anomaly_mode():
    torch.autograd.set_detect_anomaly(not ADVICE)
    deep = nn.Sequential(*(nn.Linear(16, 16) for _ in range(30)))
    for _ in range(40):
        train(deep, optimizer)


def collector_called():
    every(10, gc.collect)


def collector_on_a_large_heap():
    heap, recent = [[number] for number in range(300_000)], deque(maxlen=3)
    if "gc.freeze()" in ADVICE:
        gc.freeze()
    for _ in range(150):
        train(model, optimizer)
        recent.append([[] for _ in range(10_000)])
    return heap


def collector_on_a_growing_heap():
    heap = []
    gc.freeze()
    if ADVICE:
        eval(quoted(r"gc\.set_threshold\(\w+\)"))
    for _ in range(100):
        train(model, optimizer)
        heap.append([[] for _ in range(15_000)])


def evaluation():
    @torch.no_grad()
    def evaluate():
        model.eval()
        for _ in range(10):
            model(torch.ones(4, 16))
            time.sleep(0.012)  # <scoring>
            time.sleep(0.008)  # <decoding>
        model.train()

    every(10, evaluate)


def saving():
    with tempfile.TemporaryDirectory() as folder:
        state = [torch.ones(10) for _ in range(4_000)]
        every(10, lambda: torch.save(state, f"{folder}/state.pt"))


def rollout():
    width, turns = (16, 16) if ADVICE else (1, 256)
    for _ in range(12):  # <rounds>
        seen = [torch.zeros(width, 16)]
        for _ in range(turns):  # <turns>
            with torch.no_grad():
                choice = torch.distributions.Normal(model(seen[-1]), 1.0)
                action = choice.sample()
                choice.log_prob(action)
            seen.append(torch.tanh(seen[-1] + action))
        for _ in range(8):
            train(model, optimizer, torch.cat(seen))


def kept_tensors():
    kept = []
    every(10, lambda: ADVICE or kept.append(torch.ones(40_000_000)), steps=60)


def fresh_buffer():
    buffer = torch.ones(40_000_000)
    every(10, lambda: buffer.fill_(1) if ADVICE else torch.ones(40_000_000))


def changing_number():
    def scaled(batch, factor):
        for _ in range(100):
            batch = batch.sin() * factor[0]
        return batch

    compiled = torch.compile(scaled, backend="eager", dynamic=False)
    for step in range(70):
        factor = torch.tensor([step // 10]) if ADVICE else [step // 10]
        train(model, optimizer, compiled(torch.ones(4, 16), factor))


def long_inputs():
    for step in range(63):
        length = 1_000_000 if step % 9 == 8 else 1000
        train(model, optimizer, torch.ones(min(length, 2000) if ADVICE else length, 16))


def parse(wake):
    while wake.wait():
        wake.clear()
        sum(range(8_000_000))


def busy_thread():
    context = multiprocessing.get_context("fork")
    kind, wake = (
        (context.Process, context.Event()) if ADVICE else (threading.Thread, threading.Event())
    )
    kind(target=parse, args=(wake,), daemon=True).start()
    every(20, wake.set, steps=130)


def too_many_threads():
    torch.set_num_threads(16 * len(os.sched_getaffinity(0)))
    if ADVICE:
        eval(quoted(r"torch\.set_num_threads\(\d+\)"))
    values = torch.ones(1 << 21)
    for _ in range(60):
        train(model, optimizer)
        for _ in range(10):
            values.mul_(1)


def busy_neighbours():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    busy = multiprocessing.Event()

    def burn():
        while busy.wait():
            spin(0.001)

    for _ in range(0 if ADVICE else 20):
        multiprocessing.get_context("fork").Process(target=burn, daemon=True).start()
    for step in range(60):
        train(model, optimizer)
        if step % 10 == 9:
            busy.set()
        spin(0.015)
        busy.clear()


globals()[sys.argv[1]]()
