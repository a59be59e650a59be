"""The layout of a `.stepprof` file. docs/recording-format.md describes it."""

import struct
from typing import NamedTuple

from stepprof.steps.calls import BACKWARD, FORWARD, OTHER, UPDATE

VERSION = 3
SUFFIX = ".stepprof"
MAGIC = b"STEPPROF"
PREAMBLE = struct.Struct("<8sH")  # MAGIC, VERSION

# A record is SYNC, kind, payload length, the payload's CRC-32 seeded with the kind, and the
# payload. SYNC lets a reader find the next record after a damaged one.
SYNC = b"\xf5\x9c"
RECORD = struct.Struct("<2sBII")
HEADER, STEP, BATCH, REPEAT = 1, 2, 3, 4  # Only format 1 has STEP records.

# The kinds of data set. The first two are a `TensorDataset`, and a stream is an `IterableDataset`.
TENSORS, DEVICE_TENSORS, INDEXED, STREAM = "tensors", "device_tensors", "indexed", "stream"
# A loader's workers append to their parent's file, so each numbers its notes in a range of its own.
NUMBERS_FOR_EACH_PROCESS = 1 << 32

# A report keeps a column for each of the user's phases, so further names share one.
MAX_PHASE_NAMES = 64
MORE_PHASES = "more phases"

# What a wait for other ranks is for. GRADIENTS is the one at the end of a backward pass.
COLLECTIVE, GRADIENTS, SEND, RECEIVE = range(4)

# A device event's flags, its `step_age_s` where it begins no step, and its phases.
FIRST_OF_CLOCK, BEGINS_COLLECTIVE, BEGINS_PIECE = 1, 2, 4
NO_STEP_BEGAN = -1.0
SEVERAL_PHASES = OTHER + 1
MODEL_PHASES = (FORWARD, BACKWARD, UPDATE, SEVERAL_PHASES)

# A table's columns, each as `name:struct code` or `name:struct code:rule`. The first is `time:d`,
# on the process's monotonic clock. A column with a rule becomes a figure for each step, and
# `counters.py` has the rules. The header repeats every layout, so a release can add columns.
Layout = str

# These are the tables that a reader interprets itself. An instrument declares its own.
TABLES: dict[str, Layout] = {
    "spans": "time:d end:d call:I shape:I value:d",
    "sightings": "time:d place:I is_stale:B",
    "step_counts": "time:d step:q",
    "samples": "time:d stack:I seconds:f phase:B thread:B",
    "calls": "time:d site:I count:I seconds:f bytes:f waited_s:f idle_s:f",
    "collectives": "time:d collective_s:f:amount stack:I kind:B",
    "device_events": "time:d lag_s:f step_age_s:f phase:B flags:B kind:B site:I calls:I call_s:f "
    "bytes:f later_wait_s:f folded:I folded_lag_s:f",
    # What a loader's worker did since its last row, in usual batches and in slow ones.
    "worker_batches": "time:d loader:Q is_slow:B batches:I seconds:f thread_cpu_s:f "
    "process_cpu_s:f runqueue_s:f pool_threads:H",
    "worker_samples": "time:d loader:Q is_slow:B stack:Q seconds:f",
}


class Worker(NamedTuple):
    """The header's `worker`: which of torchrun's workers the process is, or descends from."""

    agent: str  # A checksum.
    slot: int  # Its local rank.
    session: int  # An agent starts each worker in a new session, which its children inherit.


def row_struct(layout: Layout) -> struct.Struct:
    return struct.Struct("<" + "".join(column.split(":")[1] for column in layout.split()))
