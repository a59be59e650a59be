"""The layout of a `.stepprof` file. docs/recording-format.md describes it."""

import struct
from typing import NamedTuple

VERSION = 2
SUFFIX = ".stepprof"
MAGIC = b"STEPPROF"
PREAMBLE = struct.Struct("<8sH")  # MAGIC, VERSION

# A record is SYNC, kind, payload length, the payload's CRC-32 seeded with the kind, and the
# payload. SYNC lets a reader find the next record after a damaged one.
SYNC = b"\xf5\x9c"
RECORD = struct.Struct("<2sBII")
HEADER, STEP, BATCH, REPEAT = 1, 2, 3, 4  # Only format 1 has STEP records.

# A loader's workers append to their parent's file, so each numbers its notes in a range of its own.
NUMBERS_FOR_EACH_PROCESS = 1 << 32

# A report keeps a column for each of the user's phases, so further names share one.
MAX_PHASE_NAMES = 64
MORE_PHASES = "more phases"

# What a wait for other ranks is for. GRADIENTS is the one at the end of a backward pass.
COLLECTIVE, GRADIENTS, SEND, RECEIVE = range(4)

# Numeric tables, as `name:struct code` columns. The header repeats this, so a later release can
# add columns and still read older files. Every `time` is the process's monotonic clock.
TABLES = {
    "spans": "time:d end:d call:I shape:I value:d",
    "sightings": "time:d place:I is_stale:B",
    "step_counts": "time:d step:q",
    # Running totals and levels.
    "host": "time:d thread_cpu_s:d process_cpu_s:d system_cpu_s:d faults:d runqueue_s:d "
    "rss_bytes:d written_bytes:d compiles:d queue_busy_s:d",
    "machine": "time:d throttled_s:d steal_s:d",
    "allocator": "time:d device_allocs:d device_frees:d device_retries:d "
    "device_reserved_bytes:d device_allocated_bytes:d",
    "cost": "time:d overhead_s:d",
    "clocks": "time:d device_clock_mhz:f device_throttle:f",
    # Shares that were probed in a timed step.
    "padding": "time:d filled_share:f",
    "subnormals": "time:d subnormal_share:f",
    # What a loader's worker did since its last row, in usual batches and in slow ones.
    "worker_batches": "time:d loader:Q is_slow:B batches:I seconds:f thread_cpu_s:f "
    "process_cpu_s:f runqueue_s:f pool_threads:H",
    "worker_samples": "time:d loader:Q is_slow:B stack:Q seconds:f",
    # Amounts, each of which belongs to the step that its time lies in.
    "frozen": "time:d frozen_s:d",
    "held": "time:d held_s:f",
    "collections": "time:d gc_s:f",
    "collectives": "time:d collective_s:f stack:I kind:B",
    "device_collectives": "time:d device_collective_s:f stack:I kind:B",
    "tracing": "time:d own_s:f",
    "samples": "time:d stack:I seconds:f phase:B thread:B",
    "calls": "time:d site:I count:I seconds:f bytes:f waited_s:f idle_s:f",
    "device_work": "time:d lag_s:f span_s:f busy_s:f sure_s:f phase:B",
}


class Worker(NamedTuple):
    """The header's `worker`: which of torchrun's workers the process is, or descends from."""

    agent: str  # A checksum.
    slot: int  # Its local rank.
    session: int  # An agent starts each worker in a new session, which its children inherit.


def row_struct(table: str) -> struct.Struct:
    return struct.Struct("<" + "".join(column[-1] for column in TABLES[table].split()))
