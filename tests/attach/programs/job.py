"""`job.py SHAPE`: trains until a file named `stop` exists, and knows nothing of stepprof.

Each step multiplies matrices and checks every bit. At the end it trains a twin for as many steps,
and prints whether the weights agree and what has changed in the process since it was ready.
"""

import gc
import itertools
import json
import multiprocessing.process
import os
import sys
import threading
import time
import types
from pathlib import Path

import torch
import torch.distributed as dist
from torch.optim.optimizer import (
    _global_optimizer_post_hooks,
    _global_optimizer_pre_hooks,
    register_optimizer_step_pre_hook,
)

DEVICE = os.environ.get("DEVICE", "cpu")
STALL_S = float(os.environ.get("STALL_S", 0))
SIZE = int(os.environ.get("SIZE", 128))


def say(text):
    os.write(1, f"{text}\n".encode())


def replaced_by_stepprof():
    """Attributes of any module, or of a class in one, whose code or class is stepprof's."""
    modules = [each for name, each in list(sys.modules.items()) if not name.startswith("stepprof")]
    owners = [each for each in modules if type(each) is types.ModuleType]
    values = [value for each in owners for value in list(vars(each).values())]
    owners += {id(value): value for value in values if issubclass(type(value), type)}.values()
    package = getattr(sys.modules.get("stepprof"), "__path__", ["no such folder"])[0]
    return sorted(
        f"{owner.__name__}.{name}"
        for owner in owners
        for name, value in list(vars(owner).items())
        if str(type(value).__module__).startswith("stepprof")
        or (type(value) is types.FunctionType and value.__code__.co_filename.startswith(package))
    )


def patchable():
    owners = torch.nn.Module, torch.Tensor, torch.autograd, torch.utils.data.DataLoader, sys
    state = {
        f"{owner.__name__}.{name}": id(value)
        for owner in (*owners, multiprocessing.process.BaseProcess)
        for name, value in vars(owner).items()
        if callable(value) or hasattr(value, "__get__")
    }
    state |= dict.fromkeys(replaced_by_stepprof(), "stepprof")
    lists = gc.callbacks, sys.meta_path, _global_optimizer_pre_hooks, _global_optimizer_post_hooks
    return state | {
        "lists": [len(each) for each in lists],
        "threads": (len(sys._current_frames()), threading.active_count()),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "settings": (sys.getprofile(), sys.getswitchinterval(), list(sys.path)),
        "main": sorted(globals()),
    }


def make():
    torch.manual_seed(0)
    layers = [torch.nn.Linear(16, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)]
    model = torch.nn.Sequential(*layers).to(DEVICE)
    return model, torch.optim.SGD(model.parameters(), lr=0.001)


def update(model, optimizer, batch):
    optimizer.zero_grad()
    loss = model(batch.to(DEVICE)).sub(1).square().mean()
    loss.backward()
    optimizer.step()
    if DEVICE != "cpu":
        loss.item()  # <read>


def train(should_stop=lambda: os.path.exists("stop"), wrap=lambda model: model, rank=0):
    model, optimizer = make()
    network, data = wrap(model), torch.rand(8, 16)
    matrix = torch.rand(SIZE, SIZE)
    product, wrong = matrix @ matrix, 0
    loader = torch.utils.data.DataLoader(data.repeat(100, 1), batch_size=8)
    pauses, last = [], time.monotonic()
    for step, batch in enumerate(batch for _ in itertools.count() for batch in loader):
        if (now := time.monotonic()) - last > 0.03:
            pauses.append((last, now - last))
        last = now
        update(network, optimizer, batch)
        wrong += not torch.equal(matrix @ matrix, product)
        time.sleep(STALL_S / 20)
        if step % 10 == 5 and rank == int(dist.is_initialized()):
            time.sleep(STALL_S)  # <stall>
        while os.path.exists("hang"):
            time.sleep(0.05)  # <hang>
        if step == 3:
            before = patchable()
            say("ready")
        if step > 3 and should_stop():
            break
    Path("pauses.json").write_text(json.dumps(pauses))
    after, (twin, optimizer) = patchable(), make()
    changed = sorted(name for name in before | after if before.get(name) != after.get(name))
    for _ in range(step + 1):
        update(twin, optimizer, data)
    same = all(map(torch.equal, model.parameters(), twin.parameters()))
    say(json.dumps({"wrong": wrong, "same": same or DEVICE != "cpu", "changed": changed}))


def in_join():
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


def with_own_hooks():
    for _ in range(3):
        register_optimizer_step_pre_hook(lambda *_: time.sleep(0.001))
    train()


def as_rank(rank=None):
    rank = int(os.environ["RANK"]) if rank is None else rank
    dist.init_process_group("gloo", store=dist.FileStore("store", 2), rank=rank, world_size=2)

    def should_stop():
        flag = torch.tensor(float(os.path.exists("stop")))
        dist.all_reduce(flag)
        return bool(flag)

    train(should_stop, torch.nn.parallel.DistributedDataParallel, rank)
    dist.barrier()
    dist.destroy_process_group()


def spawning():
    torch.multiprocessing.spawn(as_rank, nprocs=2)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
