"""Training loops of several shapes. Prints every loss and the final weights, bit for bit."""

import hashlib
import sys

import oneflow as flow
from oneflow import nn
from oneflow.utils.data import DataLoader, TensorDataset

kind = sys.argv[1]
flow.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(0.1), nn.Linear(16, 1))
loader = DataLoader(
    TensorDataset(flow.randn(96, 8), flow.randn(96, 1)),
    batch_size=8,
    shuffle=True,
    num_workers=2 * (kind == "workers"),
)


class Clipped(flow.optim.SGD):
    def step(self, closure=None):
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        return super().step(closure)


def ballast(inputs):
    """OneFlow can crash when a graph finishes before its launch does, so give it some work."""
    square = inputs.mean() * flow.ones(600, 600)
    return 1e-9 * (square @ square).mean()


class Training(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = model
        self.add_optimizer(optimizer, lr_sch=schedule)

    def build(self, inputs, targets):
        loss = ((self.model(inputs) - targets) ** 2).mean()
        loss.backward()
        return loss + ballast(inputs)


class Inference(nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = model

    def build(self, inputs):
        return self.model(inputs).sum() + ballast(inputs)


@flow.enable_grad()
def learn():
    loss = ((2 * model(inputs) / 2 - targets) ** 2).mean()  # <forward>
    loss.backward()
    return loss


optimizer = (Clipped if kind == "subclass" else flow.optim.Adam)(model.parameters(), lr=0.01)
schedule = flow.optim.lr_scheduler.StepLR(optimizer, step_size=5)
graph = {"graph": Training, "inference": Inference}.get(kind, lambda: None)()
losses = []
for _ in range(2):
    for number, (inputs, targets) in enumerate(loader):
        if kind == "graph":
            losses.append(graph(inputs, targets))
        elif kind == "inference":
            losses.append(graph(inputs))
        elif kind == "closure":
            optimizer.zero_grad()
            losses.append(optimizer.step(learn))
        else:
            losses.append(learn())
            if kind != "accumulate" or number % 3 == 2:
                optimizer.step()
                optimizer.zero_grad()
                schedule.step()

weights = b"".join(each.numpy().tobytes() for each in model.state_dict().values())
print([loss.item().hex() for loss in losses], hashlib.sha256(weights).hexdigest())
