"""Lightning with timers of its own around each phase. Prints their totals in seconds."""

import contextlib
import json
import time

import lightning
import torch

STEPS = 30
SECONDS = {"data": 0.02, "forward": 0.03, "backward": 0.04, "optimizer": 0.05, "other": 0.06}
totals = dict.fromkeys(["data", "forward", "backward", "optimizer"], 0.0)


@contextlib.contextmanager
def timing(phase):
    began = time.perf_counter()
    time.sleep(SECONDS[phase])
    yield
    totals[phase] += time.perf_counter() - began


def batches():
    yield torch.ones(4)  # The first fetch comes before the loop, so it takes no time.
    for _ in range(STEPS - 1):
        with timing("data"):
            batch = torch.ones(4)
        yield batch


class Net(torch.nn.Linear):
    def forward(self, inputs):
        with timing("forward"):
            loss = super().forward(inputs).sum()
        loss.register_hook(slow_gradient)
        return loss


def slow_gradient(gradient):
    with timing("backward"):
        return gradient


class Optimizer(torch.optim.SGD):
    def step(self, closure):
        closure()
        with timing("optimizer"):
            super().step()


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net(4, 1)

    def on_train_start(self):
        self.began = time.perf_counter()

    def training_step(self, batch, index):
        time.sleep(SECONDS["other"])  # This is inside the optimizer's closure.
        return self.net(batch)

    def on_train_batch_end(self, *_):
        self.elapsed_s = time.perf_counter() - self.began

    def configure_optimizers(self):
        return Optimizer(self.parameters(), lr=0.01)


model = Model()
quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
lightning.Trainer(accelerator="cpu", max_steps=STEPS, **quiet).fit(model, batches())
print(json.dumps({**totals, "other": model.elapsed_s - sum(totals.values())}))
