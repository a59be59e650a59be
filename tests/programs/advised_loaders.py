"""Slow loaders. The first argument names one, and a second is the advice to follow."""

import sys
import time

import torch
from advice_text import ADVICE, arguments, quoted
from small import make, train
from torch.utils import data as utilities
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

model, optimizer = make()


class Remote(Dataset):
    def __init__(self, count, seconds, slow_s=0.0, every=10**9):
        self.count, self.seconds, self.slow_s, self.every = count, seconds, slow_s, every

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        time.sleep(self.seconds if index % self.every else self.slow_s or self.seconds)  # <read>
        return torch.ones(16)


def fit(loader, epochs=1):
    for _ in range(epochs):
        for batch in loader:  # <fit>
            train(model, optimizer, batch[0] if isinstance(batch, list) else batch)


def start_slowly(_):
    time.sleep(0.25)


def no_workers():
    fit(DataLoader(Remote(160, 0.015), 2, **arguments()))


def one_worker_and_validation():
    loader = DataLoader(Remote(96, 0.015), 4, **arguments(num_workers=1, persistent_workers=True))
    held_out = DataLoader(Remote(24, 0.015), 4, num_workers=1, persistent_workers=True)
    for _ in range(4):
        fit(loader)
        validate(held_out)


@torch.no_grad()
def validate(loader):
    model.eval()
    for batch in loader:
        model(batch)  # <validate>
    model.train()


def slow_validation():
    held_out = DataLoader(Remote(32, 0.012), 4, **arguments())
    for _ in range(6):
        fit([None] * 15)
        validate(held_out)


def restarting_workers():
    options = arguments(num_workers=1, worker_init_fn=start_slowly)
    fit(DataLoader(Remote(15, 0), **options), epochs=6)


def one_pass_with_a_slow_end():
    class Lingers(Remote):
        def __getitem__(self, index):
            from multiprocessing.util import Finalize

            Finalize(None, time.sleep, (1.5 * (index == 0),), exitpriority=0)
            return torch.ones(16)

    fit(DataLoader(Lingers(50, 0), num_workers=1))


def new_loader_each_epoch():
    def make_loader():
        options = {"num_workers": 1, "worker_init_fn": start_slowly, "persistent_workers": True}
        return DataLoader(Remote(15, 0), **options)

    kept = make_loader()
    for _ in range(6):
        fit(kept if ADVICE else make_loader())


def slow_first_batch(is_persistent=True):
    epochs, rows = 6, Remote(20, 0.001, slow_s=0.15, every=20)
    options = arguments(num_workers=1, persistent_workers=is_persistent)
    if ADVICE:
        fit(DataLoader(rows, sampler=list(range(len(rows))) * epochs, **options))
    else:
        fit(DataLoader(rows, **options), epochs)


def slow_first_batch_of_new_workers():
    slow_first_batch(is_persistent=False)


class Shuffled(IterableDataset):
    def __iter__(self):
        pool, rows = [], Remote(120, 0.002)
        for index in range(len(rows)):
            pool.append(rows[index])  # <pool>
            if len(pool) >= (4 if ADVICE else 100):
                yield pool.pop()
        yield from pool


def shuffle_pool():
    fit(DataLoader(Shuffled(), 4, num_workers=1, persistent_workers=True), epochs=5)


def some_slow_samples():
    fit(DataLoader(Remote(150, 0.001, slow_s=0.15, every=25), **arguments(num_workers=1)))


def new_iterator(**options):
    loader = DataLoader(TensorDataset(torch.ones(1_000_000, 16)), 8, shuffle=True, **options)
    kept = iter(loader) if ADVICE else None
    for _ in range(40):
        (batch,) = next(kept or iter(loader))  # <new_iterator>
        train(model, optimizer, batch)


def new_iterator_with_workers():
    new_iterator(num_workers=2)


def row_by_row():
    data = TensorDataset(torch.ones(30 * 4096, 16), torch.ones(30 * 4096))
    if ADVICE:
        fit(eval(quoted(r"DataLoader\(.*\)"), {**vars(utilities), "data": data}), epochs=2)
    else:
        fit(DataLoader(data, 4096, shuffle=True), epochs=2)


def many_small_tensors():
    def collate(_):
        return [torch.ones(60, 4, 16)] if ADVICE else [torch.ones(4, 16) for _ in range(60)]

    fit(DataLoader(range(50), num_workers=1, collate_fn=collate))


def batches_by_hand():
    rows = Remote(70, 0.02)
    fit(DataLoader(rows, num_workers=3) if ADVICE else (rows[n] for n in range(len(rows))))


globals()[sys.argv[1]]()
