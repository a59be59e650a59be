"""Changes to how threads and ranks share the work."""

import math

from stepprof.analysis.changes.change import Change, for_cause
from stepprof.analysis.changes.loader_model import count_cores
from stepprof.analysis.changes.loading import waits_for_a_core

WORK_IN_A_PROCESS = for_cause(
    "work_in_a_process",
    "gil_contention",
    "move that work to another process, or into code that releases the GIL.",
)
FEWER_THREADS = Change(
    "fewer_threads",
    lambda facts: facts.setting("threads", 0) > max(count_cores(facts.run), 1),
    lambda facts: (
        f"call torch.set_num_threads({max(math.floor(count_cores(facts.run)), 1)}), which is the "
        "number of cores that the job has."
    ),
)
OWN_CORES = Change(
    "own_cores",
    lambda facts: facts.cause == "cpu_contention" or waits_for_a_core(facts),
    lambda _: "stop or move the other work on this machine, or pin the job to cores of its own.",
)
NO_SYNC = for_cause(
    "no_sync",
    "communication",
    "run all micro-batches but the last under model.no_sync(), or with FSDP2 after "
    "set_requires_gradient_sync(False).",
)
BALANCE_RANKS = for_cause(
    "balance_ranks",
    "straggler",
    "give each rank the same amount of work: share batches out by their size.",
)
COLLECT_TOGETHER = Change(
    "collect_together",
    lambda facts: facts.cause == "gc" and facts.run.timeline.world_size > 1,
    lambda facts: (
        "collect on the same step on every rank: call gc.disable() after set-up and gc.collect() "
        "every N steps."
        + ("" if facts.setting("gc_frozen") else " gc.freeze() after set-up makes each one cheap.")
    ),
)
CHANGES = [WORK_IN_A_PROCESS, FEWER_THREADS, OWN_CORES, NO_SYNC, BALANCE_RANKS, COLLECT_TOGETHER]
