"""Costs beside a device. The first argument names one, and a second is the advice to follow."""

import sys
import time

import torch
from advice_text import ADVICE, arguments
from device_work import cycles_per_second, keep_busy
from torch import nn
from torch.utils.data import DataLoader

model = nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch = torch.ones(8, 64, device="cuda")
cycles_per_second()


def train(device_s, inputs=batch, net=model, updater=optimizer):
    loss = net(inputs).mean()
    updater.zero_grad()
    loss.backward()
    keep_busy(device_s)
    updater.step()


def overlapping(sync):
    """Without the sync, the host's work and the device's would run side by side."""
    for _ in range(60):
        train(0.015)
        sync()
        time.sleep(0.015)


def blocking_launches():
    overlapping(lambda: None)


def upload():
    on_host = batch.cpu().pin_memory() if ADVICE else batch.cpu()
    overlapping(lambda: on_host.to("cuda", **arguments()))


def unpinned_loader():
    options = arguments(pin_memory=False, non_blocking=False)
    for inputs in DataLoader([torch.ones(8, 64)] * 60, None, pin_memory=options["pin_memory"]):
        on_device = inputs.to("cuda", non_blocking=options["non_blocking"])
        time.sleep(0.015)
        train(0.015, on_device)


def checked_distribution():
    overlapping(lambda: torch.distributions.HalfCauchy(batch, **arguments()).rsample())


def scaler_without_fusing():
    updater = torch.optim.RMSprop(model.parameters())
    scaler = torch.amp.GradScaler(enabled=not ADVICE)
    for _ in range(60):
        time.sleep(0.012)
        with torch.autocast("cuda", torch.bfloat16 if ADVICE else torch.float16):
            loss = model(batch).sum()
        keep_busy(0.015)
        scaler.scale(loss).backward()
        scaler.step(updater)
        scaler.update()


def noise_on_the_cpu():
    for _ in range(40):
        train(0.001)
        noise = torch.randn(3_000_000, device="cuda" if ADVICE else "cpu")
        noise[:16].to("cuda")
        time.sleep(0.01)


def update_one_by_one():
    unused = [nn.Parameter(torch.ones(8, device="cuda")) for _ in range(200)]
    for each in unused:
        each.grad = torch.ones_like(each)
    updater = torch.optim.RMSprop(unused, **arguments(foreach=False))
    for _ in range(80):
        model(batch).mean().backward()
        updater.step()


def small_model():
    """Batches that are four times as large get through the data in a quarter of the steps."""
    net = nn.Sequential(*(nn.Linear(64, 64) for _ in range(80))).cuda()
    updater, factor = torch.optim.SGD(net.parameters(), lr=1e-4), 4 if ADVICE else 1
    inputs = batch.repeat(factor, 1)
    for _ in range(160 // factor):
        train(0.0, inputs, net, updater)


def memory_pressure():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2.4e9 / total)
    for step in range(55):
        train(0.001)
        time.sleep(0.01)
        size = 3_000_000 + (0 if ADVICE else 600_000 * ((step + 1) // 10))
        [torch.empty(size, device="cuda") for _ in range(450_000_000 // size)]


globals()[sys.argv[1]]()
torch.cuda.synchronize()
