"""One stall for each cause on the host. The argument names the one to run."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import torch
from small import make, spin, train
from torch.utils.data import DataLoader, Dataset, TensorDataset

model, optimizer = make()


class SlowSamples(Dataset):
    def __init__(self, count, seconds, every=1):
        self.count, self.seconds, self.every = count, seconds, every

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index % self.every == self.every - 1:
            time.sleep(self.seconds)  # <sample>
        return torch.ones(4, 16)


def healthy():
    for (batch,) in DataLoader(TensorDataset(torch.ones(600, 16)), batch_size=4):
        train(model, optimizer, batch).item()
    torch.save(torch.ones(20_000_000), "final.pt")


def gc_called():
    heap = [[number] for number in range(1_000_000)]
    for step in range(60):
        train(model, optimizer)
        if step % 10 == 9:
            gc.collect()  # <gc_called>
    return heap


def gc_automatic():
    heap = [[number] for number in range(400_000)]
    for _ in range(100):
        train(model, optimizer)
        heap.append([[] for _ in range(15_000)])  # <gc_automatic>


def gc_every_step():
    for _ in range(15):
        train(model, optimizer)
        gc.collect()  # <gc_every_step>


def data_wait():
    for batch in DataLoader(SlowSamples(64, 0.25, every=8), batch_size=None):
        train(model, optimizer, batch)


def starved_workers():
    loader = DataLoader(SlowSamples(48, 0.4), batch_size=None, num_workers=4)
    for batch in loader:
        train(model, optimizer, batch)


def starved_loader():
    for batch in DataLoader(SlowSamples(30, 0.04), batch_size=None):
        train(model, optimizer, batch)


def worker_start():
    samples = SlowSamples(12, 0)
    loader = DataLoader(samples, None, num_workers=2, worker_init_fn=lambda _: time.sleep(0.3))
    for _ in range(6):
        for batch in loader:  # <worker_start>
            train(model, optimizer, batch)


def checkpoint():
    state = [torch.ones(10) for _ in range(8_000)]
    for step in range(72):
        train(model, optimizer)
        if step % 12 == 11:
            torch.save(state, "state.pt")  # <checkpoint>


def evaluation():
    loader = DataLoader(TensorDataset(torch.ones(1, 50_000, 16).expand(100, -1, -1)))
    for step in range(75):
        train(model, optimizer)
        if step % 15 == 14:
            model.eval()
            with torch.no_grad():
                for (batch,) in loader:
                    model(batch)  # <evaluation>
            model.train()


def logging():
    from torch.utils.tensorboard import SummaryWriter

    writer, values = SummaryWriter("events"), torch.randn(12_000_000)
    for step in range(56):
        train(model, optimizer)
        if step % 8 == 7:
            writer.add_histogram("values", values, step)  # <logging>


def recompile():
    def scaled(batch, name):
        for _ in range(150):
            batch = batch.sin() * len(name)
        return batch

    compiled = torch.compile(scaled, backend="eager")
    for step in range(60):
        train(model, optimizer, compiled(torch.ones(4, 16), f"phase {step // 10}"))  # <recompile>


def larger_input():
    for step in range(63):
        batch = torch.ones(1_000_000 if step % 9 == 8 else 1000, 16)
        train(model, optimizer, batch)


def gil_contention():
    wake = threading.Event()

    def parse():
        while wake.wait():
            wake.clear()
            sum(range(20_000_000))  # <gil_contention>

    threading.Thread(target=parse, daemon=True).start()
    for step in range(95):
        train(model, optimizer)
        if step % 15 == 14:
            wake.set()
            while wake.is_set():  # a busy machine may wake the thread a step late
                time.sleep(0.001)
        time.sleep(0.01)


def cpu_contention():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    busy = multiprocessing.Event()

    def burn():
        while busy.wait():
            spin(0.001)

    for _ in range(30):
        multiprocessing.get_context("fork").Process(target=burn, daemon=True).start()
    for step in range(60):
        train(model, optimizer)
        if step % 10 == 9:
            busy.set()
        spin(0.015)
        busy.clear()


def allocator():
    kept = []
    for step in range(50):
        train(model, optimizer)
        if step % 10 == 9:
            kept.append(torch.ones(60_000_000))  # <allocator>


def debug_mode():
    torch.autograd.set_detect_anomaly(True)  # <debug_mode>
    for _ in range(30):
        train(model, optimizer)


def user_code():
    for step in range(56):
        if step % 7 == 3:
            time.sleep(0.25)  # <user_code>
        train(model, optimizer)


def two_causes():
    heap = [[number] for number in range(1_000_000)]
    for step in range(110):
        train(model, optimizer)
        if step % 10 == 9:
            gc.collect()  # <two_gc>
        if step % 25 == 24:
            time.sleep(0.5)  # <two_sleep>
    return heap


def by_the_clock():
    due = time.monotonic() + 0.9
    for step in range(380):
        train(model, optimizer)
        time.sleep(0.008 * (step // 100 % 2))
        if time.monotonic() > due:
            due += 0.9
            time.sleep(0.3)  # <by_the_clock>


def drift():
    for step in range(120):
        train(model, optimizer)
        time.sleep(0.0006 * step)  # <drift>


def shift():
    for step in range(100):
        train(model, optimizer)
        if step >= 50:
            time.sleep(0.05)  # <shift>


def paused():
    script = "read line; kill -STOP $0; sleep 1; kill -CONT $0"
    pauser = subprocess.Popen(["sh", "-c", script, str(os.getpid())], stdin=subprocess.PIPE)
    for step in range(60):
        train(model, optimizer)
        if step == 30:
            pauser.stdin.close()
    pauser.send_signal(signal.SIGTERM)


globals()[sys.argv[1]]()
