"""`elastic.py run|profile`: rank 1 dies in the first attempt, and rank 0 waits, as under NCCL."""

import contextlib
import os
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

import stepprof

print(os.environ["TORCHELASTIC_RESTART_COUNT"], flush=True)
crashed = Path("crashed")
is_first_attempt = not crashed.exists()
# The agents' store outlives a restart, and would give a rank the address of its dead peer.
store = dist.FileStore(f"store-{is_first_attempt}", 2)
rank = int(os.environ["RANK"])
dist.init_process_group("gloo", store=store, rank=rank, world_size=2)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 8))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
is_own = sys.argv[1] == "profile"
with stepprof.profile("runs", quiet=True) if is_own else contextlib.nullcontext():
    for step in range(100):
        model(torch.ones(2, 8)).sum().backward()
        optimizer.step()
        time.sleep(0.01)
        if rank == 0 and step % 10 == 5:
            time.sleep(0.2)  # <stall>
        if is_first_attempt and step == 40:
            crashed.touch()
            os._exit(1) if rank == 1 else time.sleep(120)
dist.destroy_process_group()
