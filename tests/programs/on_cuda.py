"""Stalls on a CUDA device. The first argument names the one to run; `fixed` applies its fix.

`torch.cuda._sleep` stands for kernels of a known length. No program depends on a computed value.
"""

import sys
import time

import torch
from small import make

FIXED = "fixed" in sys.argv
model, optimizer = make("cuda")
batch = torch.ones(4, 16, device="cuda")


def cycles_per_second():
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    rates = []
    for _ in range(4):
        start.record()
        torch.cuda._sleep(20_000_000)
        end.record()
        end.synchronize()
        rates.append(20_000_000 / start.elapsed_time(end) * 1e3)
    return max(rates)


CYCLES = cycles_per_second()


def train(device_s, inputs=batch):
    loss = model(inputs).square().mean()
    torch.cuda._sleep(int(device_s * CYCLES))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def healthy():
    for _ in range(50):
        train(0.03).item()


def never_syncs():
    for _ in range(200):
        train(0.015)


def periodic_item():
    for step in range(64):
        loss = train(0.04)
        if step % 8 == 7 and not FIXED:
            loss.item()  # <periodic_item>


def item_then_host_work():
    for _ in range(50):
        loss = train(0.04)
        if not FIXED:
            loss.item()  # <item_then_host_work>
        time.sleep(0.03)


def periodic_mask():
    for step in range(64):
        train(0.04)
        if step % 8 == 7:
            batch[batch > 0]  # <periodic_mask>


def download():
    images = torch.empty(60_000_000, device="cuda")
    for step in range(50):
        train(0.001)
        time.sleep(0.02)
        if step % 10 == 9:
            (images[:100] if FIXED else images).cpu().numpy()  # <download>


def cpu_op():
    for _ in range(40):
        train(0.001)
        noise = torch.randn(4_000_000)  # <cpu_op>
        noise[:16].to("cuda")  # <upload>
        time.sleep(0.01)


def periodic_cpu_op():
    for step in range(60):
        train(0.001)
        time.sleep(0.01)
        if step % 10 == 9:
            noise = torch.randn(25_000_000)  # <periodic_cpu_op>
            noise[:16].cuda()


def cpu_op_at_top():
    for step in range(50):
        if step % 10 == 9:
            noise = torch.randn(25_000_000)  # <cpu_op_at_top>
            noise[:16].cuda()
        train(0.001)
        time.sleep(0.01)


def validation_with_reads():
    for step in range(40):
        train(0.01).item()
        for _ in range(10 * (step % 10 == 9)):
            with torch.no_grad():
                loss = model(batch).mean()  # <validation_with_reads>
            torch.cuda._sleep(int(0.03 * CYCLES))
            loss.item()


def reads_one_by_one():
    for step in range(40):
        train(0.001)
        time.sleep(0.01)
        for _ in range(4000 * (step % 10 == 9)):
            bool(batch[0, 0].abs() > 0)  # <reads_one_by_one>


def growth():
    kept = []
    for step in range(50):
        train(0.001)
        time.sleep(0.01)
        if step % 10 == 9:
            kept += [torch.empty(3_000_000, device="cuda") for _ in range(150)]  # <growth>


def empty_cache():
    for step in range(50):
        train(0.001)
        [torch.empty(3_000_000, device="cuda") for _ in range(150)]
        time.sleep(0.01)
        if step % 10 == 5 and not FIXED:
            torch.cuda.empty_cache()  # <empty_cache>


def pressure():
    total = torch.cuda.get_device_properties(0).total_memory
    torch.cuda.set_per_process_memory_fraction(2.4e9 / total)
    for step in range(55):
        train(0.001)
        time.sleep(0.01)
        size = 3_000_000 + 600_000 * ((step + 1) // 10)
        [torch.empty(size, device="cuda") for _ in range(450_000_000 // size)]  # <pressure>


def leak():
    kept = []
    for _ in range(60):
        train(0.02).item()
        kept.append(torch.empty(3_000_000, device="cuda"))  # <leak>


def new_shape():
    tuned = set()
    for step in range(70):
        inputs = torch.ones(20 - step // 10 * (step % 2 == 0), 16, device="cuda")
        if inputs.shape not in tuned:  # as cuDNN does, where it is installed
            tuned.add(inputs.shape)
            torch.cuda._sleep(int(0.3 * CYCLES))
        train(0.02, inputs).item()


def cudnn_tuning():
    torch.backends.cudnn.benchmark = True
    layers = [torch.nn.Conv2d(64 + n, 65 + n, 3, padding=1) for n in range(4)]
    network = torch.nn.Sequential(*layers).cuda()
    for step in range(60):
        side = 64 + (step + 1) // 10 * (step % 10 == 9)
        network(torch.ones(16, 64, side, side, device="cuda")).sum().backward()
        train(0.01).item()


def device_slow():
    for step in range(60):
        train(0.3 if step % 10 == 9 else 0.02).item()


def device_slow_unseen():
    for step in range(60):
        train(0.3 if step % 10 == 9 else 0.02)


def many_syncs():
    import ctypes

    true_count = getattr(ctypes.CDLL(None), "cudasim_count", lambda _: 0)
    weights = torch.ones(8, device="cuda", requires_grad=True)
    host, counts = torch.ones(8), []
    for _ in range(20):
        before = true_count(b"sync")
        loss = train(0.001)
        loss.item()  # <item>
        bool(loss > 0)
        f"{loss:.2f} {batch[0, :3]}"
        batch.cpu().numpy()  # <cpu>
        batch.tolist()
        host.to("cuda")
        host.to("cuda", non_blocking=True)
        host.copy_(weights.detach())
        host.sum().item(), host.numpy()  # <on_host>
        torch.cuda.synchronize()
        batch[batch > 0]  # <mask>
        batch.nonzero()
        torch.tensor([1.0, 2.0], device="cuda")  # <tensor>
        batch[[0, 1]]
        weights.cumprod(0).sum().backward()  # <backward>
        counts.append(true_count(b"sync") - before)
    print(counts[-1], file=sys.stdout)


began = time.perf_counter()
globals()[sys.argv[1]]()
torch.cuda.synchronize()
print(time.perf_counter() - began)
