"""`train_ddp.py START WHAT [OUT]`: two gloo ranks, of which one or both stall.

START is `given` (by the environment), `spawn` or `fork`. With OUT, each rank records itself.
"""

import contextlib
import gc
import os
import signal
import sys
import time

import torch
import torch.distributed as dist

STALL_S = 0.2
STEPS = 90


class SlowToSave:
    def __reduce__(self):
        time.sleep(STALL_S)  # <save>
        return int, ()


def slow_gradient(gradient):
    time.sleep(STALL_S)  # <backward>


def train(rank, what, device):
    torch.manual_seed(0)
    # DDP sends the norm's buffers at the start of forward, so ranks wait there too.
    layers = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.BatchNorm1d(8)).to(device)
    # On a device the gradients are reduced by hand, since DDP's set-up needs computed values.
    model = torch.nn.parallel.DistributedDataParallel(layers) if device == "cpu" else layers
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    heap = [[n] for n in range(1_000_000 * (what == "gc"))]
    first_try = os.environ.get("TORCHELASTIC_RESTART_COUNT") == "0"
    for step in range(STEPS):
        loss = model(torch.ones(4, 8, device=device).cumsum(0) * (rank + 1)).exp().mean()
        time.sleep(0.005)
        if what == "steady" and rank == 1:
            time.sleep(0.03)  # <steady>
        if what == "mixed" and rank == 0 and step % 13 == 2:
            loss.register_hook(slow_gradient)
        optimizer.zero_grad()
        loss.backward()
        if model is layers:
            dist.all_reduce(layers[0].weight.grad)
        optimizer.step()
        if what in ("stall", "mixed", "crash") and rank == 1 and step % 10 == 5:
            time.sleep(STALL_S)  # <stall>
        if what == "mixed" and step % 20 == 8:
            if rank == 0:
                torch.save(SlowToSave(), "saved.pt")
            dist.barrier()
        if what == "gc" and step % 20 == 3 + 10 * rank:
            gc.collect()  # <gc>
        if what == "crash" and first_try and rank == 1 and step == 56:
            os.kill(os.getpid(), signal.SIGKILL)
    del heap
    sys.stdout.write(f"weights {layers[0].weight.sum().item().hex()}\n")


def join_group(rank, what, out):
    attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
    store = dist.FileStore(f"store-{os.environ.get('RUN', '')}-{attempt}", 2)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
    recording = contextlib.nullcontext()
    if out:
        import stepprof

        recording = stepprof.profile(out=out)
    with recording:
        train(rank, what, os.environ.get("DEVICE", "cpu"))
    dist.destroy_process_group()


if __name__ == "__main__":
    start, what, out = [*sys.argv[1:], None][:3]
    if start == "given":
        join_group(int(os.environ.get("RANK") or os.environ["SLURM_PROCID"]), what, out)
    else:
        torch.multiprocessing.start_processes(join_group, (what, out), 2, start_method=start)
