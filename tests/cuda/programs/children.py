"""Forks children of every kind during a run on a device, and prints how each one ended."""

import multiprocessing
import os
import subprocess
import sys

import torch
from torch.utils.data import DataLoader

model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 4)).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
statuses = []


def fork_and_leave(*_):
    if not (child := os.fork()):
        os._exit(0)
    statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


# The first steps include a traced one and a timed one, in which the fork is inside a module.
in_forward = model[0].register_forward_hook(fork_and_leave)
for _ in range(2):
    for batch in DataLoader(torch.ones(40, 32), batch_size=4, num_workers=1):
        model(batch.cuda()).sum().backward()
        optimizer.step()
    in_forward.remove()

statuses.append(subprocess.run(["true"], preexec_fn=os.setsid).returncode)
saver = multiprocessing.get_context("fork").Process(target=int)
saver.start()
saver.join()
statuses.append(saver.exitcode)
if not (child := os.fork()):
    sys.exit()  # This child ends its interpreter, and so frees whatever modules hold.
statuses.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(statuses)
