"""The model and the training step that the test programs share."""

import time

import torch
from torch import nn

STEP_S = 0.01


def make(device="cpu", width=16):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1)).to(device)
    return model, torch.optim.SGD(model.parameters(), lr=0.01)


def train(model, optimizer, batch=None):
    loss = model(torch.ones(4, 16) if batch is None else batch).square().mean()
    optimizer.zero_grad()
    loss.backward()
    time.sleep(STEP_S)  # stands for a larger model, and keeps steps even on a busy machine
    optimizer.step()
    return loss.detach()


def spin(seconds):
    """Use this much CPU, in Python."""
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass
