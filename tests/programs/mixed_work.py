"""Costs that are made of several kinds of work, and are still one thing to fix.

The first argument names the one to run.
"""

import os
import pickle
import sys
import tempfile
import time

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)


def train(after_step, steps, device="cpu"):
    model = nn.Sequential(nn.Linear(512, 1024), nn.Tanh(), nn.Linear(1024, 512)).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    batch = torch.rand(256 if device == "cpu" else 32768, 512, device=device)
    for step in range(1, steps + 1):
        loss = model(batch).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        after_step(step, loss, model, optimizer)


def large_temporary():
    def look_up(step, *_):
        table = torch.zeros(5_000_000 * 2)  # <large_temporary>
        return table[step]

    train(look_up, 100)


def large_array():
    def look_up(step, *_):
        table = np.ones(12_000_000)  # <large_array>
        return table[step]

    train(look_up, 100)


def download_then_numpy():
    images = torch.zeros(30_000_000, device="cuda")

    def describe(step, loss, *_):
        loss.item()
        if step % 10 == 0:
            values = images.cpu().numpy()  # <download_then_numpy>
            values = np.abs(values - 1)
            np.sqrt(values).mean()

    train(describe, 60, "cuda")


def store(model, optimizer, folder):
    """It gathers, writes two files in two ways, waits for the disk, and renames."""
    state = {name: each.cpu().clone() for name, each in model.state_dict().items()}
    state["buffer"] = torch.ones(8_000_000).cpu()
    torch.save(state, f"{folder}/model.new")  # <save>
    torch.save([optimizer.state_dict(), torch.ones(2_000_000)], f"{folder}/optimizer.pt")
    with open(f"{folder}/history.pkl", "wb") as file:
        pickle.dump(list(range(500_000)), file)
    time.sleep(0.03)  # It stands for an upload.
    os.replace(f"{folder}/model.new", f"{folder}/model.pt")


def save_in_parts(device="cpu"):
    def save_now_and_then(step, loss, model, optimizer):
        loss.item()
        if step % 15 == 0 or step == 97:
            store(model, optimizer, folder)

    with tempfile.TemporaryDirectory() as folder:
        train(save_now_and_then, 97, device)


def save_from_device():
    save_in_parts("cuda")


globals()[sys.argv[1]]()
