"""One step of ResNet-50, on a fixed batch of random images."""

import sys

import numpy as np

from models.backend import Tensor, fw, nn, upload
from models.resnet.network import make_resnet50

CLASSES = 1000


class Training:
    def __init__(
        self,
        batch_size: int,
        image_size: int,
        device: str,
        slow: frozenset[str] = frozenset(),
        seed: int = 0,
    ) -> None:
        rng = np.random.default_rng(seed)
        self.slow = slow
        self.model = make_resnet50(CLASSES).to(device)
        self.criterion = nn.CrossEntropyLoss()
        self.optimizer = fw.optim.SGD(self.model.parameters(), lr=1e-3, momentum=0.9)
        self.images = upload(rng.normal(size=(batch_size, 3, image_size, image_size)), device)
        self.labels = fw.tensor(rng.integers(CLASSES, size=batch_size)).to(device)

    def step(self) -> Tensor:
        loss: Tensor = self.criterion(self.model(self.images), self.labels)
        self.optimizer.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        self.optimizer.step()
        if "print-loss" in self.slow:
            print(f"loss {loss.item():.4f}", file=sys.stderr)
        return loss.detach()

    def finish(self) -> dict[str, float]:
        return {}
