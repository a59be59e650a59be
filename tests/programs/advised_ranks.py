"""Two ranks that collect garbage on different steps. A second argument is the advice to follow."""

import gc
import tempfile

import torch
import torch.distributed as dist
from advice_text import ADVICE
from small import make, train


def work(rank, folder):
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    layers, optimizer = make()
    model = torch.nn.parallel.DistributedDataParallel(layers)
    heap = [[number] for number in range(500_000)]
    if ADVICE:
        gc.disable()
    if "gc.freeze()" in ADVICE:
        gc.freeze()
    for step in range(90):
        train(model, optimizer)
        if step % 20 == (3 if ADVICE else 3 + 10 * rank):
            gc.collect()
    dist.destroy_process_group()
    return heap


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.start_processes(work, (folder,), 2, start_method="fork")
