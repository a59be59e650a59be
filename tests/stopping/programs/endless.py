"""`endless.py SHAPE`: loops that never end by themselves. Each prints a line for each update."""

import atexit
import contextlib
import itertools
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time

import torch
import torch.distributed as dist

model = torch.nn.Linear(4, 1)


def say(*words):
    os.write(1, f"{' '.join(map(str, words))}\n".encode())


def say_pid(_):
    say("pid", os.getpid())


def batches(**options):
    loader = torch.utils.data.DataLoader(torch.ones(12, 4), batch_size=2, **options)
    while True:
        yield from loader


def train(source=None, micro_batches=1, guard=contextlib.nullcontext, network=model):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    source = source or itertools.repeat(torch.ones(2, 4))
    while True:
        with guard():
            for _ in range(micro_batches):
                network(next(source)).sum().backward()
            optimizer.step()
            say("update")


def with_workers():
    sleeper = "import signal, time; signal.signal(15, signal.SIG_IGN); time.sleep(600)"
    say("pid", subprocess.Popen([sys.executable, "-c", sleeper], start_new_session=True).pid)
    atexit.register(say, "at exit")
    workers = {"num_workers": 2, "worker_init_fn": say_pid}
    try:
        train(batches(persistent_workers=True, **workers))
    finally:
        for _ in range(30):
            model(torch.ones(2, 4)).sum().backward()
        say("cleaned up")


def prepared():
    for _ in torch.utils.data.DataLoader(torch.ones(40, 4)):
        pass
    torch.optim.SGD(model.parameters(), lr=0.01)
    with torch.no_grad():
        for _ in range(40):
            model(torch.ones(2, 4))
    train(batches(), micro_batches=16)


def sampling():
    with torch.no_grad():
        while True:
            model(torch.ones(2, 4))
            say("update")


def catching():
    train(guard=lambda: contextlib.suppress(BaseException))


def on_a_thread():
    thread = threading.Thread(target=train)
    thread.start()
    thread.join()


def hanging():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=time.sleep, args=(600,)).start()
    train()


def serve(served):
    for turn in itertools.count():
        model(torch.ones(2, 4))
        if turn == 100:
            served.set()
        time.sleep(0.001)


def beside_an_actor():
    context = multiprocessing.get_context("fork")
    served = context.Event()
    context.Process(target=serve, args=(served,), daemon=True).start()
    assert served.wait(60)
    train()


def as_rank():
    say("pid", os.getpid())
    dist.init_process_group("gloo")
    train(batches(num_workers=1), network=torch.nn.parallel.DistributedDataParallel(model))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
    say("went on")
