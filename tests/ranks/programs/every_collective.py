"""Two ranks on gloo. In each step rank 1 is late for another of the public collectives."""

import tempfile
import time

import torch
import torch.distributed as dist

LATE_S = 0.3


def coalesced_gather():
    with dist._coalescing_manager():
        dist.all_gather_into_tensor(torch.zeros(4), torch.ones(2))


def coalesced_reduce_scatter():
    with dist._coalescing_manager():
        dist.reduce_scatter_tensor(torch.zeros(2), torch.ones(4))


def pair():
    return [torch.zeros(2), torch.zeros(2)]


COLLECTIVES = [
    lambda: dist.all_reduce(torch.ones(2)),
    lambda: dist.all_gather(pair(), torch.ones(2)),
    lambda: dist.all_gather_into_tensor(torch.zeros(4), torch.ones(2)),
    lambda: dist.gather(torch.ones(2), None if dist.get_rank() else pair()),
    lambda: dist.all_to_all_single(torch.zeros(2), torch.ones(2)),
    lambda: dist.broadcast(torch.ones(2), 1),
    coalesced_gather,
    coalesced_reduce_scatter,
    dist.barrier,
    dist.monitored_barrier,
]


def main(rank, folder):
    dist.init_process_group("gloo", init_method=f"file://{folder}/meet", rank=rank, world_size=2)
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for collective in [dist.barrier, *COLLECTIVES]:
        model(torch.ones(2)).sum().backward()
        time.sleep(LATE_S * rank)
        collective()
        optimizer.step()
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(main, (folder,), nprocs=2)
    print(len(COLLECTIVES))
