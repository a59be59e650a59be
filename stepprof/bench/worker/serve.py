"""Answer requests, one JSON line each way, on a socket that no framework prints to."""

import contextlib
import json
import os
import socket
from typing import Any

from stepprof.bench.loading import describe_error
from stepprof.bench.worker.backend import Backend
from stepprof.bench.worker.kernels import time_kernels
from stepprof.bench.worker.model import ModelTimer
from stepprof.bench.worker.op import Op, settle_heap, time_op


def serve(framework: str, descriptor: int) -> None:
    with contextlib.suppress(ImportError):
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # an abort is a result, not a core file
    os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=descriptor).makefile("rw", encoding="utf-8")
    server = Server(framework)
    for line in channel:
        request = json.loads(line)
        try:
            reply = {"result": getattr(server, request.pop("do"))(**request)}
        except Exception as error:
            reply = {"error": describe_error(error)}
        print(json.dumps(reply), file=channel, flush=True)
    os._exit(0)  # a framework's own exit handlers may wait for ranks that are gone


class Server:
    """Each method is a request."""

    def __init__(self, framework: str) -> None:
        self.framework = framework
        self.model: ModelTimer | None = None

    def start(self, device: str, threads: int, store: str) -> dict[str, Any]:
        self.backend = Backend(self.framework, device, threads, store)
        return self.backend.describe()

    def time_op(self, file: str, index: int, budget_s: float, save_to: str) -> dict[str, Any]:
        settle_heap()
        return time_op(Op(self.backend, file, index), budget_s, save_to)

    def time_kernels(self, file: str, index: int, calls: int) -> list[float] | str:
        settle_heap()
        return time_kernels(Op(self.backend, file, index), calls)

    def build_model(self, **request: Any) -> dict[str, str]:
        self.model = None  # free the last one first
        self.model = ModelTimer(self.backend, **request)
        return self.model.settings

    def time_steps(self, steps: int) -> float:
        assert self.model is not None
        return self.model.time_steps(steps)
