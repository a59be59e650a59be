"""Two ranks that it starts itself. The arguments are the backend, a job, and perhaps `fixed`."""

import contextlib
import sys
import tempfile
import time

import torch
import torch.distributed as dist
from device_work import keep_busy, timed
from torch import nn
from torch.distributed.fsdp import fully_shard
from torch.utils.data import DataLoader

BACKEND, JOB, FIXED = sys.argv[1], sys.argv[2], "fixed" in sys.argv
DEVICE = "cuda" if BACKEND == "nccl" else "cpu"
STEPS = 36


def work(seconds):
    if DEVICE == "cuda":
        keep_busy(seconds)
    else:
        time.sleep(seconds)


class Layer(nn.Linear):
    """Its work grows with its input."""

    def forward(self, inputs):
        is_slow = JOB == "slow_device" and dist.get_rank() == 1 and not FIXED
        work(len(inputs) * 0.001 * (1.8 if is_slow else 1))
        return super().forward(inputs)


def make(width):
    model = nn.Sequential(Layer(width, width), Layer(width, width)).to(DEVICE)
    if JOB.startswith("fsdp"):
        for part in (*model, model):
            fully_shard(part)
    else:
        model = nn.parallel.DistributedDataParallel(model)
    return model, torch.optim.SGD(model.parameters(), lr=1e-4)


def load(rank, width, rows):
    inputs = torch.ones(rows, width, device=DEVICE)

    def collate(_):
        if JOB.endswith("slow_loader") and rank == 1 and not FIXED:
            time.sleep(0.04)  # <load>
        return inputs

    return DataLoader(range(STEPS), collate_fn=collate)


def train(rank):
    width = 1024 if JOB.endswith(("slow_link", "micro_batches")) else 16
    parts = 4 if JOB == "micro_batches" else 1
    rows = (8, 24)[rank] if JOB == "uneven" and not FIXED else 2 if parts > 1 else 16
    model, optimizer = make(width)
    for _, inputs in zip(timed(STEPS), load(rank, width, rows), strict=True):
        for part in range(parts):
            with model.no_sync() if FIXED and part < parts - 1 else contextlib.nullcontext():
                loss = model(inputs).mean()
                loss.backward()  # <backward>
        optimizer.step()
        optimizer.zero_grad()
        loss.item()


def reduce_by_hand(rank):
    model = Layer(16, 16).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs, table = torch.ones(20, 16, device=DEVICE), torch.ones(1 << 21, device=DEVICE)
    for _ in timed(STEPS):
        model(inputs).mean().backward()
        dist.all_reduce(table)  # <all_reduce>
        optimizer.step()


def take_turns(rank):
    """Each rank is late for one of a step's two collectives, and neither exchange takes long."""
    model = nn.Linear(16, 16).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs = torch.ones(1, 16, device=DEVICE)
    for _ in timed(STEPS):
        model(inputs).mean().backward()
        for late in (0, 1):
            work(0.015 * (rank == late))
            dist.all_reduce(inputs)
        optimizer.step()


def pipeline(rank):
    model = Layer(16, 16).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
    inputs = torch.ones(8, 16, device=DEVICE)
    for _ in timed(STEPS):
        if rank:
            dist.recv(inputs, 0)
        loss = sum(model(inputs).mean() for _ in range(3 if rank else 1))
        if not rank:
            dist.send(inputs, 1)
        dist.send(inputs, 0) if rank else dist.recv(inputs, 1)
        loss.backward()
        optimizer.step()
        loss.item()


def main(rank, folder):
    if DEVICE == "cuda":
        torch.cuda.set_device(rank)
        keep_busy(0)
    dist.init_process_group(BACKEND, init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    globals().get(JOB, train)(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder,), nprocs=2)
