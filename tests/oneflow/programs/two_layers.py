"""One layer does 16 times the work of the other, though both are queued as quickly."""

import oneflow as flow

model = flow.nn.Sequential(flow.nn.Linear(1024, 1024), flow.nn.Linear(1024, 64))
optimizer = flow.optim.SGD(model.parameters(), lr=0.001)
inputs = flow.ones(512, 1024)
for _ in range(12):
    loss = model(inputs).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    loss.item()
