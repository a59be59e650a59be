"""Two ranks, under DDP or with global tensors."""

import sys

import oneflow as flow

flow.manual_seed(0)
model = flow.nn.Linear(8, 1)
everywhere = flow.placement("cpu", [0, 1])
if sys.argv[1] == "ddp":
    model = flow.nn.parallel.DistributedDataParallel(model)
else:
    model.to_global(everywhere, flow.sbp.broadcast)
optimizer = flow.optim.SGD(model.parameters(), lr=0.01)

for _ in range(15):
    inputs = flow.ones(4, 8) * (1 + flow.env.get_rank())
    if sys.argv[1] == "global":
        inputs = inputs.to_global(everywhere, flow.sbp.split(0))  # <to_global>
    loss = model(inputs).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    value = loss.numpy()  # <numpy>
if flow.env.get_rank() == 0:
    print("loss", float(value).hex())
