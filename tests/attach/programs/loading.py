"""`loading.py START_METHOD`: trains from a worker, and starts a new one if `restart` exists.

The file `patched` exists while that worker has a thread, a patch or a file of stepprof's.
"""

import importlib
import os
import sys
import time
from pathlib import Path

import torch

if __name__ != "__main__" and "OTHER_STEPPROF" in os.environ:
    sys.path.insert(0, os.environ["OTHER_STEPPROF"])
    importlib.import_module("stepprof")


def is_patched():
    frame = sys._getframe()
    while "index_queue" not in frame.f_code.co_varnames:
        frame = frame.f_back
    files = [os.path.realpath(each.path) for each in os.scandir("/proc/self/fd")]
    return (
        "get" in vars(frame.f_locals["index_queue"])
        or hasattr(sys.getswitchinterval, "__wrapped__")
        or any(word in file for word in ("schedstat", "timerfd", ".stepprof") for file in files)
        or any("stepprof/capture" in f.f_code.co_filename for f in sys._current_frames().values())
    )


class Images(torch.utils.data.IterableDataset):
    def __iter__(self):
        while True:
            time.sleep(0.02)  # <decode>
            Path("patched").touch() if is_patched() else Path("patched").unlink(missing_ok=True)
            yield torch.ones(4)


if __name__ == "__main__":
    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(
        Images(), num_workers=1, multiprocessing_context=sys.argv[1]
    )
    stop, restart = Path("stop"), Path("restart")
    while not stop.exists():
        for step, batch in enumerate(loader):
            model(batch).sum().backward()
            optimizer.step()
            if step == 0:
                restart.unlink(missing_ok=True)
                print("ready", flush=True)
            if stop.exists() or restart.exists():
                break
