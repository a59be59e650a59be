"""Losses that are easily missed, split or counted twice. The argument names the one to run."""

import io
import sys
import time

import numpy as np
import torch
from small import make, spin, train
from torch import nn
from torch.utils.data import DataLoader, Dataset

model, optimizer = make()


def make_mlp(width, outputs):
    layers = nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(width, outputs))


def shift_on_one_line():
    for step in range(160):
        train(model, optimizer)
        time.sleep(0.02)
        time.sleep(0.03 if step < 80 else 0.07)  # <shift_on_one_line>


def shift_in_computing():
    for step in range(160):
        train(model, optimizer)
        spin(0.02)
        sum(range(1_000_000 if step < 80 else 2_500_000))  # <shift_in_computing>


def slow_start():
    for step in range(160):
        train(model, optimizer)
        time.sleep(0.06 if step < 50 else 0.02)  # <slow_start>


def long_slow_start():
    for step in range(300):
        train(model, optimizer)
        time.sleep(0.02 if step < 140 else 0.005)  # <long_slow_start>


def growth_in_each_epoch():
    network = make_mlp(128, 1)
    updater = torch.optim.SGD(network.parameters(), lr=1e-3)
    for _ in range(3):
        scores = []
        for _ in range(120):
            guesses = network(torch.randn(512, 128)).squeeze(1)
            updater.zero_grad()
            guesses.square().mean().backward()
            updater.step()
            scores.append(guesses.detach().numpy())
            np.argsort(np.concatenate(scores), kind="stable")  # <growth_in_each_epoch>


def stall_beside_a_larger_input():
    for step in range(80):
        train(model, optimizer, torch.ones(16 if step % 10 == 9 else 8, 16))
        time.sleep(0.04)
        if step % 10 == 9:
            time.sleep(0.25)  # <stall_beside_a_larger_input>


class SlowDisk(io.BytesIO):
    def flush(self):
        time.sleep(0.15)


def save_after_validation():
    for step in range(1, 51):
        train(model, optimizer)
        time.sleep(0.09)
        if step % 10 == 0:
            model.eval()
            with torch.no_grad():
                for _ in range(12):
                    model(torch.ones(4, 16))  # <validation>
                    time.sleep(0.05)
            model.train()
            torch.save(model.state_dict(), SlowDisk())  # <save>


def short_stall():
    network = make_mlp(384, 10)
    updater = torch.optim.AdamW(network.parameters())
    for step in range(200):
        network(torch.randn(128, 384)).square().mean().backward()
        updater.step()
        updater.zero_grad()
        if step % 7 == 6:
            sum(range(400_000))  # <short_stall>


class SlowSamples(Dataset):
    def __init__(self, count, seconds):
        self.count, self.seconds = count, seconds

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.seconds)  # <sample>
        return torch.ones(4, 16)


def too_few_workers():
    for batch in DataLoader(SlowSamples(120, 0.05), batch_size=None, num_workers=2):
        model(batch).mean().backward()
        optimizer.step()


def simulate(action):
    time.sleep(0.002)  # <simulator>
    return torch.ones(16) * action


def rollout():
    for _ in range(10):
        seen = [torch.zeros(16)]
        for _ in range(64):
            with torch.no_grad():
                action = model(seen[-1])
            seen.append(simulate(action))
        for _ in range(16):
            optimizer.zero_grad()
            model(torch.stack(seen)).mean().backward()
            optimizer.step()


def loader_beside_a_busy_device():
    network, updater = make("cuda")
    network.append(JustBehindTheHost())
    for batch in DataLoader(SlowSamples(80, 0.015), batch_size=None):
        updater.zero_grad()
        network(batch.pin_memory().cuda(non_blocking=True)).mean().backward()
        torch.cuda._sleep(8_000_000)
        updater.step()
    torch.cuda.synchronize()


class JustBehindTheHost(nn.Module):
    def forward(self, batch):
        for _ in range(10):
            torch.cuda._sleep(1_100_000)
            time.sleep(0.0009)
        return batch


globals()[sys.argv[1]]()
