"""A data-parallel job on a fake clock, written as real recording files.

A step loads a batch, runs forward and backward, waits for the all-reduce, updates, and has a tail.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from stepprof.recording import format
from stepprof.recording.model import PHASES
from stepprof.recording.old_formats import FORMAT_2_TABLES
from stepprof.steps import calls
from tests.recording.writing import SpanWriter, new_writer

PARTS = {"data": 0.04, "forward": 0.3, "backward": 0.5, "optimizer": 0.1, "tail": 0.06}
LINES = {"data": 10, "forward": 11, "backward": 12, "optimizer": 13, "tail": 14}
SYNC_LINE, STALL_LINE = 15, 20
REDUCE_S, LAUNCH_SHARE = 0.001, 0.1
SAMPLE_S = 0.025
LIBRARY = "/env/site-packages/torch/"
INSIDE = {
    "backward": (LIBRARY + "autograd/graph.py", "_engine_run_backward"),
    "checkpoint": (LIBRARY + "serialization.py", "save"),
    "compiled": (LIBRARY + "_ops.py", "redispatch"),
    "library": ("/env/site-packages/numpy/lib/npyio.py", "load"),
}


@dataclass
class Stall:
    ranks: tuple
    steps: object  # anything that indexes an array
    seconds: float
    part: str = "tail"
    cause: str = "user_code"  # or gc, a key of INSIDE, or unseen if it leaves no trace
    line: int = STALL_LINE


def simulate(folder, stalls=(), ranks=2, steps=200, step_s=0.05, sync_every=0, **options):
    """With `sync_every`, the work runs on a device, which the host waits for that often.

    Options: `timed` (whether collectives are), `lengths` (by rank), `first` (number), `restart`,
    and `headers` (by rank, what to put in the header).
    """
    noise = np.random.default_rng(0)
    work = {
        part: share * step_s * noise.lognormal(0, 0.02, (steps, ranks))
        for part, share in PARTS.items()
    }
    extra = {part: np.zeros((steps, ranks)) for part in PARTS}
    for stall in stalls:
        for rank in stall.ranks:
            extra[stall.part][stall.steps, rank] += stall.seconds
    columns = _on_device(work, extra, sync_every) if sync_every else _on_host(work, extra)
    Path(folder).mkdir(parents=True, exist_ok=True)
    for rank in range(ranks):
        length = options.get("lengths", {}).get(rank, steps)
        mine = {name: column[:length, rank] for name, column in columns.items()}
        mine["start"] = mine["start"] + noise.uniform(1, 1e5)  # no two clocks agree
        own = [stall for stall in stalls if rank in stall.ranks]
        _write(Path(folder), rank, ranks, mine, own, steps, options)
    return folder


def _on_host(work, extra):
    spent = {part: work[part] + extra[part] for part in PARTS}
    before = spent["data"] + spent["forward"] + spent["backward"]
    after = spent["optimizer"] + spent["tail"]
    arrival = before + np.vstack([np.zeros_like(after[:1]), after[:-1]])
    spent["collective"] = arrival.max(axis=1, keepdims=True) - arrival + REDUCE_S
    spent["backward"] += spent["collective"]
    duration = sum(spent[part] for part in PARTS)
    return {**spent, "duration": duration, "start": np.cumsum(duration, axis=0) - duration}


def _on_device(work, extra, sync_every):
    steps, ranks = work["data"].shape
    names = [*PARTS, "start", "duration", "sync", "lag", "span", "collective"]
    names += [f"{name}_{part}" for name in ("lag", "span", "device", "sure") for part in PARTS]
    out = {name: np.zeros((steps, ranks)) for name in names}
    host, device = np.zeros(ranks), np.zeros(ranks)
    for step in range(steps):
        device = np.maximum(device, host)
        out["start"][step], out["lag"][step] = host, device - host
        began = device
        for part in PARTS:
            in_model = part not in ("data", "tail")
            reached = np.maximum(device, host)
            out[f"lag_{part}"][step] = reached - host
            if part == "tail" and step % sync_every == 0:
                out["sync"][step], host = device - host, device
            out[part][step] = work[part][step] * (LAUNCH_SHARE if in_model else 1)
            out[part][step] += extra[part][step]
            if in_model:
                start = np.maximum(device, host)
                device = np.maximum(start, host + extra[part][step]) + work[part][step]
                if part == "backward":
                    device = np.full(ranks, device.max() + REDUCE_S)
                out[f"device_{part}"][step] = device - start
            host = host + out[part][step]
            # Events show for certain only the work that was still queued when a phase ended.
            out[f"sure_{part}"][step] = np.clip(device - host, 0, out[f"device_{part}"][step])
            out[f"span_{part}"][step] = np.maximum(device, host) - reached
        out["duration"][step] = host - out["start"][step]
        out["span"][step] = np.maximum(device, host) - began
    return out


def _write(folder, rank, world_size, column, stalls, steps, options):
    restart, length = options.get("restart", 0), len(column["start"])
    writer = new_writer()
    header = {"started": restart, "rank": rank, "world_size": world_size, "restart": restart}
    header |= options.get("headers", {}).get(rank, {})
    writer.open(str(folder / f"rank{rank}-{restart}{format.SUFFIX}"), header)
    writer.note("info", {"framework": "torch"})
    stacks = {part: _stack(writer, line, part) for part, line in LINES.items()}
    stalled = {}
    for stall in stalls:
        stack = _stack(writer, stall.line, stall.cause)
        for step in np.arange(steps)[stall.steps].tolist():
            stalled.setdefault(step, []).append((stall, stack))
    if "span" in column:
        writer.note("info", {"device": "a fake device"})
        stack = _stack(writer, SYNC_LINE, "")
        writer.note("call_site", 1, "aten::item", "host_sync", "cuda", stack, "to_host", "", "", 0)
    spans = SpanWriter(writer)
    spans.number = options.get("first", 0)
    timed = options.get("timed", True)
    host_columns = len(FORMAT_2_TABLES["host"].split()) - 1
    picks = np.random.default_rng(rank).choice(len(PARTS), 4 * length, p=list(PARTS.values()))
    picks, parts = picks.tolist(), list(PARTS)
    # One number stands for a step's end and the next one's start, as one reading of a clock does.
    column["end"] = np.append(column["start"][1:], column["start"][-1:] + column["duration"][-1:])
    rows = zip(*(each.tolist() for each in column.values()), strict=True)
    for step, values in enumerate(rows):
        row = dict(zip(column, values, strict=True))
        start, left = row["start"], row["duration"]
        for stall, stack in stalled.get(step, ()):
            left -= stall.seconds
            if stall.cause == "gc":
                writer.row("collections", start, stall.seconds)
                writer.note("event", start, "gc", stall.seconds, stack, "generation 2")
            if stall.cause != "unseen":
                writer.row("samples", start, stack, stall.seconds, _phase(stall.part), 0)
        if row["collective"] > SAMPLE_S:
            left -= row["collective"]
            writer.row("samples", start, stacks["backward"], row["collective"], 2, 0)
        if row.get("sync"):
            left -= row["sync"]
            writer.row("samples", start, SYNC_LINE, row["sync"], _phase("tail"), 0)
            writer.row("calls", start, 1, 1, row["sync"], 0, row["sync"], 0)
        count = min(max(round(left / SAMPLE_S), 1), 4)
        for pick in picks[4 * step : 4 * step + count]:
            writer.row("samples", start, stacks[parts[pick]], left / count, _phase(parts[pick]), 0)
        if "span" in row:
            _write_device_work(writer, row)
        writer.row("host", start, start, start, *[0.0] * (host_columns - 2))
        writer.row("machine", start, 0, 0)
        spans.begin_step(start)
        at = start
        for kind, part in enumerate(PHASES[:-1]):
            spans.span(kind, at, at + row[part], stacks[part], value=64 * (kind == calls.FORWARD))
            at += row[part]
        if timed and row["collective"]:
            middle = at - row["optimizer"] - row["collective"] / 2
            writer.row(
                "collectives", middle, row["collective"], stacks["backward"], format.GRADIENTS
            )
        spans.end_step(row["end"])
    if length and "span" in column:
        writer.row(
            "device_work",
            row["end"],
            max(row["lag"] + row["span"] - row["duration"], 0),
            0,
            0,
            0,
            calls.OTHER,
        )
    if length == steps:
        writer.note("end", row["end"])
    writer.flush()
    writer.close()


def _write_device_work(writer, row):
    """A row for each part, from the event at its start."""
    at = row["start"]
    for part in PARTS:
        fields = (row[f"{name}_{part}"] for name in ("lag", "span", "device", "sure"))
        writer.row("device_work", at, *fields, _phase(part))
        at += row[part] + row["sync"] * (part == "tail")


def _phase(part):
    return PHASES.index(part if part != "tail" else "other")


def _stack(writer, line, doing):
    """A stack's number is its line."""
    writer.note("frame", line, "/project/train.py", line, "train", True, "")
    frames = [line]
    if doing in INSIDE:
        file, function = INSIDE[doing]
        writer.note("frame", 1000 + line, file, 1, function, False, "")
        frames.append(1000 + line)
    writer.note("stack", line, frames)
    return line
