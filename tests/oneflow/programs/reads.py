"""Every way to read a value or copy a tensor, one on each line."""

import numpy as np
import oneflow as flow

model = flow.nn.Linear(4, 4)
here = flow.placement("cpu", [0])
for _ in range(12):
    x = model(flow.ones(4, 4)).detach()
    value = x.sum()
    value.item()  # <item>
    x.numpy()  # <numpy>
    np.asarray(x)  # <asarray>
    x.tolist()  # <tolist>
    float(value)  # <float>
    bool(value > 0)  # <bool>
    str(x)  # <print>
    text = f"{value:.2f}"  # <format>
    x[x > 0]  # <mask>
    flow.nonzero(x)  # <nonzero>
    x.to(copy=True)  # <copy>
    shared = x.to_global(here, flow.sbp.broadcast)  # <to_global>
    shared.to(copy=True)  # <global copy>
    shared.numpy()  # <global numpy>
    # None of these reads or copies anything.
    x.cpu().to("cpu").to(flow.float64)[1:, flow.tensor([0, 1])]
    shared.to_global(here, flow.sbp.broadcast)
