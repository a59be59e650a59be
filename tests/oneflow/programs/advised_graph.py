"""A graph that is made anew every tenth step. With a second argument, it is made once."""

import sys
import time

import oneflow as flow

model = flow.nn.Linear(16, 16)
optimizer = flow.optim.SGD(model.parameters(), lr=1e-4)
inputs = flow.ones(4, 16)


class Inference(flow.nn.Graph):
    def __init__(self):
        super().__init__()
        self.model = model

    def build(self, values):
        for _ in range(100):
            values = values.sin()
        return self.model(values)


kept = Inference() if len(sys.argv) > 2 else None
if kept is not None:
    kept(inputs)
for step in range(42):
    model(inputs).sum().backward()
    optimizer.step()
    time.sleep(0.01)
    if step % 10 == 9:
        (Inference() if kept is None else kept)(inputs).numpy()
