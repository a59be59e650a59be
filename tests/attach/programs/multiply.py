"""Multiplies matrices with NumPy until a file named `stop` exists, and checks every bit."""

import json
import os
import sys

import numpy as np


def state():
    return {"threads": len(sys._current_frames()), "descriptors": len(os.listdir("/proc/self/fd"))}


matrix = np.random.default_rng(0).random((512, 512))
product, wrong, before = matrix @ matrix, 0, state()
print("ready", flush=True)
while not os.path.exists("stop"):
    wrong += not np.array_equal(matrix @ matrix, product)
changed = [name for name, value in state().items() if value != before[name]]
same = np.array_equal(matrix, np.random.default_rng(0).random((512, 512)))
print(json.dumps({"wrong": wrong, "same": same, "changed": changed}))
