"""A loader whose workers sleep on three lines. The arguments are how they start, and options."""

import sys
import time

import torch
from torch.utils.data import DataLoader, Dataset


def transform(sample):
    time.sleep(0.005)  # <transform>
    return sample


class Samples(Dataset):
    def __len__(self):
        return 40

    def __getitem__(self, index):
        time.sleep(0.02)  # <read>
        return transform(torch.ones(4))


def collate(samples):
    time.sleep(0.02)  # <collate>
    return torch.stack(samples)


def train():
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = DataLoader(
        Samples(),
        batch_size=2,
        num_workers=1,
        collate_fn=collate,
        multiprocessing_context=sys.argv[1],
        persistent_workers="persistent" in sys.argv,
    )
    for _ in range(2 if "persistent" in sys.argv else 1):
        for batch in loader:
            model(batch).sum().backward()
            optimizer.step()


if __name__ == "__main__":
    train()
