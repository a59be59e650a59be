"""A simulated training program, written out as a PyTorch profiler trace or an nsys export.

Times are microseconds. The host runs on one clock, and the device works off a queue.
"""

import json
import sqlite3
from contextlib import contextmanager

from stepprof.importers import kineto, nsys_sqlite, nsys_stats
from stepprof.importers.source import open_source

FETCH = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
WORKERS_FETCH = "enumerate(DataLoader)#_MultiProcessingDataLoaderIter.__next__"
MAIN, AUTOGRAD = 100, 101
LAUNCH_US = 10
US = 1e-6


class Program:
    def __init__(self, start=1_000_000, pid=100):
        self.events = []
        self.now = self.device_free = start
        self.pid, self.thread = pid, MAIN
        self.link = 0

    def add(self, cat, name, start, length, **args):
        on_device = cat in ("kernel", "gpu_memcpy")
        pid, tid = (0, 7) if on_device else (self.pid, self.thread)
        event = {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid}
        self.events.append(event | {"ts": start, "dur": length, "args": args})

    def idle(self, length):
        self.now += length

    @contextmanager
    def span(self, name, cat="user_annotation", **args):
        self.add(cat, name, self.now, 0, **args)
        event = self.events[-1]
        yield
        event["dur"] = self.now - event["ts"]

    def pause(self, name, length, cat="user_annotation"):
        with self.span(name, cat):
            self.idle(length)

    def function(self, name):
        return self.span(name, "python_function")

    def call(self, name, length=LAUNCH_US):
        self.link += 1
        self.add("cuda_runtime", name, self.now, length, correlation=self.link)
        self.now += length

    def queue(self, cat, name, length, **args):
        start = max(self.now, self.device_free)
        self.add(cat, name, start, length, correlation=self.link, **args)
        self.device_free = start + length

    def launch(self, length, op="aten::mm", kernel="gemm", **args):
        with self.span(op, "cpu_op", **args):
            self.call("cudaLaunchKernel")
            self.queue("kernel", kernel, length)

    def sync(self, name="cudaDeviceSynchronize"):
        self.call(name, max(self.device_free - self.now, 2))

    def copy(self, op, way, size, length=2, blocking=True):
        memory = "Pageable" if blocking else "Pinned"
        ends = f"Device -> {memory}" if way == "DtoH" else f"{memory} -> Device"
        with self.span(op, "cpu_op"), self.span("aten::copy_", "cpu_op"):
            self.call("cudaMemcpyAsync")
            self.queue("gpu_memcpy", f"Memcpy {way} ({ends})", length, bytes=size)
            if blocking:
                self.sync("cudaStreamSynchronize")

    def backward(self, length=100, sequence=1):
        self.thread = AUTOGRAD
        node = "autograd::engine::evaluate_function: MmBackward0"
        with self.span(node, "cpu_op", **{"Sequence number": sequence}):
            self.launch(length)
        self.thread = MAIN

    def update(self, optimizer="SGD"):
        with self.span(f"Optimizer.step#{optimizer}.step"):
            self.launch(5, "aten::add_")

    def steps(self, count, first=0, name="ProfilerStep#{}"):
        for number in range(first, first + count):
            with self.span(name.format(number)):
                yield number

    def document(self, rank=None):
        document = {"schemaVersion": 1, "deviceProperties": [{"id": 0, "name": "Test GPU"}]}
        if rank is not None:
            document["distributedInfo"] = {"rank": rank}
        return document | {"traceEvents": self.events, "traceName": "test"}

    def write_trace(self, path, rank=None):
        path.write_text(json.dumps(self.document(rank)))
        return path

    def timeline(self, folder):
        return read(self.write_trace(folder / "trace.json")).timelines[0]


def training(steps=4, first=5, **options):
    program = Program(**options)
    for number in program.steps(steps, first):
        program.pause(FETCH, 300)
        program.copy("aten::to", "HtoD", 4096)
        program.launch(1000, **{"Sequence number": number})
        program.backward(sequence=number)
        program.update()
        program.copy("aten::item", "DtoH", 4)
    program.sync()
    return program


def write_export(path, *programs, domain=None, without=()):
    """With `domain`, the ranges are in it and their texts are registered strings."""
    strings = {}

    def string(text):
        return strings.setdefault(text, len(strings))

    work = "start, end, deviceId, correlationId, globalPid"
    tables = {
        "NVTX_EVENTS": ("start, end, eventType, text, textId, globalTid, domainId", []),
        "CUPTI_ACTIVITY_KIND_RUNTIME": ("start, end, globalTid, correlationId, nameId", []),
        "CUPTI_ACTIVITY_KIND_KERNEL": (f"{work}, demangledName", []),
        "CUPTI_ACTIVITY_KIND_MEMCPY": (f"{work}, bytes, copyKind, srcKind, dstKind", []),
        "TARGET_INFO_GPU": ("cuDevice, name", [(0, "Test GPU"), (1, "Second GPU")]),
        "TARGET_INFO_SYSTEM_ENV": ("name, value", [("DeviceEnvironment", "TOKEN=hunter2")]),
    }
    ranges, calls, kernels, copies = (rows for _, rows in list(tables.values())[:4])
    string("TOKEN=hunter2")
    for device, program in enumerate(programs):
        process = (1 << 48) + (program.pid << 24)
        ranges.append((0, None, 75, domain or "cuBLAS", None, process + MAIN, 1))
        for event in program.events:
            name, args, thread = event["name"], event["args"], process + event["tid"]
            times = (event["ts"] * 1000, (event["ts"] + event["dur"]) * 1000)
            common = (*times, device, args.get("correlation"), process)
            if event["cat"] == "user_annotation":
                text = (None, string(name)) if domain else (name, None)
                ranges.append((*times, 59, *text, thread, 1 if domain else 0))
            elif event["cat"] == "cuda_runtime":
                calls.append((*times, thread, args["correlation"], string(name + "_v3020")))
            elif event["cat"] == "kernel":
                kernels.append((*common, string(name)))
            elif event["cat"] == "gpu_memcpy":
                host = int("Pinned" in name)
                kinds = (2, 2, host) if "DtoH" in name else (1, host, 2)
                copies.append((*common, args["bytes"], *kinds))
    tables["StringIds"] = ("id INTEGER PRIMARY KEY, value", [(i, s) for s, i in strings.items()])
    connection = sqlite3.connect(path)
    for table, (columns, rows) in tables.items():
        if not table.endswith(without):
            connection.execute(f"CREATE TABLE {table} ({columns})")
            marks = ", ".join("?" * len(columns.split(",")))
            connection.executemany(f"INSERT INTO {table} VALUES ({marks})", rows)
    connection.commit()
    connection.close()
    return path


def read(path):
    with open_source(path) as source:
        (reader,) = [each for each in (kineto, nsys_sqlite, nsys_stats) if each.recognises(source)]
        return reader.read(source)


def calls_of(timeline, **wanted):
    """The rows of `calls` whose site has these fields."""
    sites = [
        index
        for index, site in enumerate(timeline.call_sites)
        if all(getattr(site, field) == value for field, value in wanted.items())
    ]
    return timeline.calls[[site in sites for site in timeline.calls["site"]] or slice(0)]


def skipped(timeline):
    return {check.check for check in timeline.skipped}
