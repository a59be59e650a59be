"""A loop with one kind of stall, chosen by its argument."""

import gc
import sys
import threading
import time

import oneflow as flow
from oneflow import nn

PERIOD, STALL_S = 10, 0.3
PRODUCTS = {"queue": 14, "item": 4, "numpy": 4, "mask": 4}  # a step, where the stall waits for them
kind, steps = sys.argv[1], int(sys.argv[2])
reads_each_step, trains = "--read" in sys.argv, kind in ("validate", "compile")


class Net(nn.Module):
    """Its cheap ops fill the queue within a few steps, and `heavy` makes it slow to drain."""

    def __init__(self):
        super().__init__()
        self.light = nn.Identity()
        self.heavy = nn.Linear(384, 384, bias=False)

    def forward(self, x):
        small = x[0, :4]
        for _ in range(500 if kind == "queue" else 5):
            small = small * 1.0
        for _ in range(PRODUCTS.get(kind, 1)):
            x = self.heavy(self.light(x))
        return x


class Inference(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = model

    def build(self, x):
        small = x[0, :4]
        for _ in range(200):  # makes it slow to compile
            small = small.sin()
        return self.model(x), small


class Batches(flow.utils.data.Dataset):
    def __len__(self):
        return steps

    def __getitem__(self, index):
        if kind == "loader" and index % PERIOD == PERIOD - 1:
            time.sleep(STALL_S)
        return index


model, inputs, large = Net(), flow.randn(384, 384), flow.randn(1400, 1400)
optimizer = flow.optim.SGD(model.parameters(), lr=0.0)
heap = [[number] for number in range(1_500_000 * (kind == "gc"))]
taken = threading.Lock()
taken.acquire()
loader = flow.utils.data.DataLoader(Batches(), collate_fn=lambda batch: batch[0])

for step in loader:  # <loader>
    with flow.set_grad_enabled(trains):
        outputs = model(inputs)
    if trains:
        outputs.sum().backward()
        optimizer.step()
    if step % PERIOD == PERIOD - 1:
        if kind == "sleep":
            time.sleep(STALL_S)  # <sleep>
        elif kind == "lock":
            taken.acquire(timeout=STALL_S)  # <lock>
        elif kind == "gc":
            gc.collect()  # <gc>
        elif kind == "item":
            outputs.sum().item()  # <item>
        elif kind == "numpy":
            outputs.numpy()  # <numpy>
        elif kind == "mask":
            outputs[outputs > 0]  # <mask>
        elif kind == "work":
            outputs = large @ large @ large  # <work>
        elif kind == "validate":
            with flow.no_grad():
                for _ in range(50):
                    model(inputs).sum().item()  # <validate>
        elif kind == "compile":
            Inference()(inputs)  # <compile>
    if reads_each_step:
        outputs.sum().item()

flow._oneflow_internal.eager.Sync()
