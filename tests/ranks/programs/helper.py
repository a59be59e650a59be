"""Trains for 20 steps while a forked helper calls the same model 60 times."""

import multiprocessing
import time

import torch


def serve():
    for _ in range(60):
        model(torch.ones(1))
        time.sleep(0.005)


model = torch.nn.Linear(1, 1)
helper = multiprocessing.get_context("fork").Process(target=serve)
helper.start()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(20):
    model(torch.ones(1)).backward()
    optimizer.step()
helper.join()
