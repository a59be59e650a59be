"""`communication`: collectives that no work hides.

The waits for later ranks have been taken out by now, so what is left is the exchange itself.
"""

import numpy as np

from stepprof.analysis.changes.parallel import NO_SYNC
from stepprof.analysis.findings.cause import Cause, Tier
from stepprof.analysis.findings.deltas import Delta, Evidence, Explanation, UnclaimedTime
from stepprof.analysis.run import Run
from stepprof.analysis.units import counted, duration
from stepprof.recording.format import GRADIENTS, SEND
from stepprof.recording.model import Ints, Rows

REAL_WAIT_SHARE = 0.1  # Of the usual longest wait in a step.
MOSTLY = 0.5


def _claim(unclaimed: UnclaimedTime) -> None:
    diff, run = unclaimed.diff, unclaimed.diff.run
    repeats = count_exchanges(run, diff.rows) if diff.is_steady else 0
    fix_only_reduces_cost = diff.is_steady and repeats < 2
    share = 1 - 1 / repeats if repeats > 1 else 1
    unclaimed.claim(
        diff.columns("communication") * share,
        "communication",
        _explain,
        fix_only_reduces_cost=fix_only_reduces_cost,
    )
    if diff.is_steady and (seconds := exchange_s(run, diff.rows)) and run.on_device:
        # The host's ledger has this time as a wait for the device, wherever the host met it.
        nothing = np.zeros(0, np.int64), np.zeros((1, 0))
        delta = Delta(
            "communication",
            *nothing,
            _explain,
            is_work=True,
            fix_only_reduces_cost=fix_only_reduces_cost,
        )
        delta.exchange_s = seconds * share
        unclaimed.deltas.append(delta)


def exchange_s(run: Run, rows: Ints) -> float | None:
    """A step's mean time in collectives, on the device's clock if there is one, or None."""
    waits, timed = _waits_in(run, rows)
    return float(waits["seconds"].sum()) / timed if timed and run.live else None


def count_exchanges(run: Run, rows: Ints) -> int:
    """How often a step exchanges gradients, or 0 if other collectives take most of the time."""
    waits, timed = _waits_in(run, rows)
    gradients = waits[waits["kind"] == GRADIENTS]
    if gradients["seconds"].sum() <= MOSTLY * waits["seconds"].sum():
        return 0
    return _count_real(gradients, timed)


def _count_real(waits: Rows, steps: int) -> int:
    """How often a step really waits. Passes under no_sync and hidden collectives hardly do."""
    rows, which = np.unique(waits["row"], return_inverse=True)
    longest = np.zeros(len(rows))
    np.maximum.at(longest, which, waits["seconds"])
    return round(float((waits["seconds"] > REAL_WAIT_SHARE * np.median(longest)).sum()) / steps)


def _waits_in(run: Run, rows: Ints) -> tuple[Rows, int]:
    """These steps' waits in collectives, and the number of steps that timed them."""
    waits = run.timeline.collectives
    waits = waits[(waits["on_device"] == run.on_device) & np.isin(waits["row"], rows)]
    timed = len(np.unique(waits["row"])) if run.on_device or not len(waits) else len(rows)
    return waits[waits["kind"] < SEND], timed


def _explain(evidence: Evidence) -> Explanation:
    run = evidence.run
    waits, timed = _waits_in(run, evidence.rows)
    stacks = [*run.timeline.stacks, ()]
    by_stack = np.bincount(waits["stack"] % len(stacks), waits["seconds"], len(stacks))
    by_stack *= [bool(each) for each in stacks]
    stack = stacks[int(by_stack.argmax())] if by_stack.any() else evidence.stack
    if not evidence.diff.is_steady:
        return Explanation(
            f"Collectives took {evidence.took} more than usual, even for the last rank to arrive.",
            "exchange less data or less often in these steps, or check the network.",
        )
    took = duration(exchange_s(run, evidence.rows) or evidence.seconds)
    if (repeats := count_exchanges(run, evidence.rows)) > 1:
        return Explanation(
            f"Gradients are exchanged {repeats} times for each update, which takes {took} a step. "
            "Only the last exchange is needed.",
            evidence.advise(NO_SYNC),
            stack,
            sites=(),
        )
    what = "Exchanging gradients takes" if repeats else "Collectives take"
    text = f"{what} {took} a step that no work hides, even for the last rank to arrive."
    fix = "check the link between the ranks, "
    if repeats:
        fix += "accumulate gradients under no_sync(), or compress them with a communication hook."
    else:
        text += f" A step waits for them {counted(_count_real(waits, timed), 'time')}."
        fix += "join small collectives into one, or give each step more work to hide them behind."
    return Explanation(text, fix, stack, sites=())


CAUSES = [Cause("communication", "communication between ranks", Tier.TIMED, _claim)]
