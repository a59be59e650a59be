"""Short stretches of Python before a tensor op, in a loop, in a stall and in a dataset.

    python short_python.py FOLDER

It records each into a folder of its own, and prints each one's share by its own timer.
"""

import json
import os
import sys
from time import perf_counter

import small
import torch

import stepprof

model, optimizer = small.make()
python_s = 0.0


def update(batch):
    optimizer.zero_grad()
    model(batch).mean().backward()
    optimizer.step()


def every_step():
    global python_s
    batch = torch.ones(8, 16)
    for _ in range(700):
        began = perf_counter()
        sum([i * i for i in range(40_000)])  # <every_step>
        python_s += perf_counter() - began
        update(batch + 1)


def in_stall():
    global python_s
    scores = torch.zeros(8)
    for step in range(70):
        update(torch.ones(8, 16))
        for _ in range(100 if step % 10 == 9 else 0):
            began = perf_counter()
            sum([i * i for i in range(40_000)])  # <in_stall>
            python_s += perf_counter() - began
            scores += 1


class Rows(torch.utils.data.Dataset):
    def __len__(self):
        return 560

    def __getitem__(self, index):
        global python_s
        began = perf_counter()
        sum(k * k for k in range(50_000))  # <in_dataset>
        python_s += perf_counter() - began
        return torch.ones(16, 16) @ torch.ones(16, 16)


def in_dataset():
    for batch in torch.utils.data.DataLoader(Rows(), 8):
        update(batch)


update(torch.ones(8, 16))
shares = {}
for program in (every_step, in_stall, in_dataset):
    with stepprof.profile(os.path.join(sys.argv[1], program.__name__), quiet=True, trace_steps=()):
        python_s, start = 0.0, perf_counter()
        program()
        shares[program.__name__] = python_s / (perf_counter() - start)
print(json.dumps(shares))
