"""`timed_phases.py FRAMEWORK`: times its own phases and prints their totals in seconds.

Each phase has a length of its own, so time that is given to the wrong one shows.
"""

import contextlib
import importlib
import json
import sys
import time

framework = importlib.import_module(sys.argv[1])
STEPS = 30
SECONDS = {"data": 0.09, "forward": 0.04, "backward": 0.05, "optimizer": 0.06, "other": 0.075}
totals = dict.fromkeys(SECONDS, 0.0)


@contextlib.contextmanager
def timing(phase):
    began = time.perf_counter()
    yield
    totals[phase] += time.perf_counter() - began


class Samples(framework.utils.data.Dataset):
    def __len__(self):
        return STEPS

    def __getitem__(self, index):
        time.sleep(SECONDS["data"] if index else 0)
        return framework.ones(4)


class Model(framework.nn.Linear):
    def forward(self, inputs):
        time.sleep(SECONDS["forward"])
        loss = super().forward(inputs).sum()
        loss.register_hook(lambda _: time.sleep(SECONDS["backward"]))
        return loss


class Optimizer(framework.optim.SGD):
    def step(self, closure=None):
        time.sleep(SECONDS["optimizer"])
        return super().step(closure)


model = Model(4, 1)
optimizer = Optimizer(model.parameters(), lr=0.01)
batches = iter(framework.utils.data.DataLoader(Samples()))
for step in range(STEPS):
    # The first fetch comes before anything shows that a loop has begun, so it is in no step.
    with timing("data") if step else contextlib.nullcontext():
        batch = next(batches)
    with timing("forward"):
        loss = model(batch)
    with timing("other"):
        time.sleep(SECONDS["other"])
    with timing("backward"):
        loss.backward()
    with timing("optimizer"):
        optimizer.step()
print(json.dumps(totals))
