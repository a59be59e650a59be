"""Steady costs beside a device. The first argument names one, and `fixed` applies its fix."""

import sys
import time

import torch
from device_work import cycles_per_second, keep_busy, timed
from torch import nn
from torch.utils.data import DataLoader

FIXED = "fixed" in sys.argv
model = nn.Linear(64, 64).cuda()
optimizer = torch.optim.SGD(model.parameters(), lr=1e-4)
batch = torch.ones(8, 64, device="cuda")
MATRIX = torch.ones(512, 512, device="cuda")
cycles_per_second()


def train(device_s, inputs=batch, net=model):
    loss = net(inputs).mean()
    optimizer.zero_grad()
    loss.backward()
    keep_busy(device_s)
    optimizer.step()
    return loss.detach()


def multiply(times):
    for _ in range(times):
        torch.mm(MATRIX, MATRIX)


def read_then_host_work():
    for _ in timed(60):
        loss = train(0.018)
        if not FIXED:
            loss.item()  # <read_then_host_work>
        time.sleep(0.018)


def next_sync_takes_over():
    views, order = torch.ones(4, 8, 64, device="cuda"), torch.zeros(4, dtype=int, device="cuda")
    for step in timed(60):
        inputs = views[0 if FIXED else order[step % 4]]  # <device_index>
        time.sleep(0.015)
        loss = train(0.015, inputs)
        if not FIXED:
            loss.cpu().numpy()  # <scalar_download>


def wait_moves_to_upload():
    on_host = batch.cpu()
    for _ in timed(60):
        loss = train(0.03, on_host.cuda())
        if not FIXED:
            loss.item()


def full_queue():
    """Without its reads the host would run ahead, but by no more than the queue holds."""
    for _ in timed(30):
        loss = train(0.0)
        multiply(3000)
        if not FIXED:
            loss.item()  # <full_queue>
        time.sleep(0.06)


class Scale(nn.Module):
    def forward(self, inputs):
        keep_busy(0.001)
        return inputs * (0.5 if FIXED else torch.tensor(0.5, device="cuda"))  # <constant>


def constant():
    net = nn.Sequential(model, *(Scale() for _ in range(12)))
    for _ in timed(80):
        train(0.0, net=net)
        time.sleep(0.01)


def scaler():
    adam, scaling = torch.optim.AdamW(model.parameters(), fused=FIXED), torch.amp.GradScaler()
    for _ in timed(60):
        time.sleep(0.01)
        loss = model(batch).sum()
        keep_busy(0.015)
        scaling.scale(loss).backward()
        scaling.step(adam)  # <scaler>
        scaling.update()


def load(seconds):
    def collate(_):
        time.sleep(0 if FIXED else seconds)  # <load>
        return batch

    return DataLoader(range(60), collate_fn=collate)


def loader_partly_hidden():
    for _, inputs in zip(timed(60), load(0.03), strict=True):
        train(0.018, inputs)


def loader_after_a_read():
    for _, inputs in zip(timed(60), load(0.02), strict=True):
        train(0.012, inputs).item()


def hidden_host_work():
    """The sleep before the read is hidden behind the device's work, and the loader's is not."""
    for _, inputs in zip(timed(60), load(0.008), strict=True):
        loss = train(0.03, inputs)
        time.sleep(0.026)
        loss.item()


def work_outside_the_model():
    for _, inputs in zip(timed(60), load(0.045), strict=True):
        train(0.0, inputs)
        multiply(2000)


def two_devices():
    """Each device works in turn, so neither is busy for most of the step."""
    second = nn.Linear(64, 64).to("cuda:1")
    optimizer.add_param_group({"params": second.parameters()})
    for _ in timed(60):
        hidden = model(batch)
        keep_busy(0.015)
        loss = second(hidden.to("cuda:1")).mean()
        with torch.cuda.device(1):
            keep_busy(0.02)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()


globals()[sys.argv[1]]()
