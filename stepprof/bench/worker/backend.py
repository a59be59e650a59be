"""What differs between the frameworks."""

import importlib
import os
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

_ONEFLOW_LIBRARIES = Path(__file__).parents[2] / "capture" / "oneflow" / "libraries.py"


class Backend:
    def __init__(self, framework: str, device: str, threads: int, store: str = "") -> None:
        # Read before the import: when it runs alone, OneFlow sets RANK to -1.
        self.rank, self.ranks = int(os.getenv("RANK", "0")), int(os.getenv("WORLD_SIZE", "1"))
        self.is_oneflow = framework == "oneflow"
        if self.is_oneflow:
            runpy.run_path(str(_ONEFLOW_LIBRARIES))["preload"]()
        self.fw: Any = importlib.import_module(framework)
        self.fw.set_num_threads(threads)
        self.on_gpu = device == "cuda"
        self.device = f"cuda:{self.rank}" if self.on_gpu else device
        if self.on_gpu:
            self.fw.cuda.set_device(self.rank)
        if self.ranks > 1 and not self.is_oneflow:  # OneFlow joins the others as it is imported
            self.fw.distributed.init_process_group(
                "nccl" if self.on_gpu else "gloo",
                init_method=Path(store).as_uri(),
                rank=self.rank,
                world_size=self.ranks,
            )

    def describe(self) -> dict[str, Any]:
        cuda = self.fw.cuda
        gpus = cuda.device_count() if cuda.is_available() else 0
        name = cuda.get_device_name(0) if gpus and hasattr(cuda, "get_device_name") else None
        return {"version": str(self.fw.__version__), "gpus": gpus, "gpu_name": name}

    def wait(self) -> None:
        """Return once all queued work is done. OneFlow queues work on the CPU too."""
        if self.is_oneflow:
            self.fw._oneflow_internal.eager.Sync()
        if self.on_gpu:
            self.fw.cuda.synchronize()

    def time_calls(self, call: Callable[[], object], calls: int) -> float:
        """The seconds for each call, when `calls` of them are made and their work is finished."""
        self.wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        self.wait()
        return (time.perf_counter() - start) / calls

    def meet_other_ranks(self) -> None:
        if self.ranks > 1:
            (self.fw.comm if self.is_oneflow else self.fw.distributed).barrier()
