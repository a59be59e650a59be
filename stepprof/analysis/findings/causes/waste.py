"""Lines that every step pays for, though they are no part of the model's real work."""

import re
from collections import defaultdict
from collections.abc import Hashable
from functools import partial

import numpy as np

from stepprof.analysis.changes import Change
from stepprof.analysis.changes.lines import CHEAPER_LINE, INDEX_ONCE, STACK_ARRAYS
from stepprof.analysis.changes.loading import BACKGROUND_BATCHES
from stepprof.analysis.findings.cause import Tier
from stepprof.analysis.findings.causes.model_work import may_hold_waste
from stepprof.analysis.findings.causes.user_code import USER_CODE
from stepprof.analysis.findings.deltas import Evidence, Explanation, UnclaimedTime
from stepprof.analysis.findings.line_ops import LineOps, TracedLines
from stepprof.analysis.ledger.loop_lines import LoopLines
from stepprof.analysis.run.labels import is_framework, library_frame, passes_through
from stepprof.analysis.units import duration
from stepprof.recording.frames import user_frame
from stepprof.recording.model import Bools

MAX_OP_SHARE = 0.2  # A line of the model whose ops take less than this of it is Python's work.
COSTLY_BACKWARD_RATIO = 10.0  # A backward pass usually takes twice its forward pass.
_BUILDS_TENSOR = re.compile(r"\b(as_)?tensor\(|Tensor\(")


def _claim(unclaimed: UnclaimedTime) -> None:
    """Such lines are `user_code`, or `data_wait` where they make batches."""
    lines = unclaimed.traced_lines
    diff, loop = unclaimed.diff, LoopLines(unclaimed.diff.run)
    groups: dict[Hashable, Bools] = defaultdict(lambda: np.zeros(len(diff.accounts), bool))
    for line in lines:
        if line.columns.any() and _is_waste(unclaimed, lines, line):
            if not loop.is_pacing(account := diff.accounts[int(line.columns.argmax())]):
                groups[loop.job_of(account)] |= line.columns
        elif _has_costly_backward(unclaimed, lines, line):
            explain = partial(_explain_backward, lines, line)
            unclaimed.claim(lines.shares(line), "user_code", explain, fix_only_reduces_cost=True)
    makes_batches = np.array([loop.makes_batches(each) for each in diff.accounts], bool)
    by_hand = np.any([np.zeros_like(makes_batches), *groups.values()], axis=0) & makes_batches
    unclaimed.claim(by_hand, "data_wait", _explain_batches, fix_only_reduces_cost=True)
    for columns in groups.values():
        unclaimed.claim(columns, "user_code", _explain_line, fix_only_reduces_cost=True)


def _is_waste(unclaimed: UnclaimedTime, lines: TracedLines, line: LineOps) -> bool:
    diff, seconds = unclaimed.diff, float(unclaimed.left(line.columns)[0])
    account = diff.accounts[int(np.argmax(diff.grown[0] * line.columns))]
    if not diff.in_model.any():  # Without a model, nothing tells work from waste.
        return False
    if line.op_s > MAX_OP_SHARE * seconds:
        is_update = not lines.in_optimizer.any() and any(op.site.op[-1] == "_" for op in line.ops)
        is_work = account.in_model or line.is_model or line.backward_share is not None or is_update
        return not is_work
    if diff.run.timeline.settings.get("sync_each_step"):
        return False  # The waits of that option fall on lines without ops, such as a model's call.
    inside = library_frame(account.stack)
    if inside is not None and (account.in_model or is_framework(inside)):
        return False
    # Work that the tracer cannot see, such as an extension's, looks like a line without ops.
    unseen_s = lines.unseen_share * float(unclaimed.left(lines.in_backward)[0])
    return inside is not None or (lines.saw_all and seconds > 2 * unseen_s)


def _has_costly_backward(unclaimed: UnclaimedTime, lines: TracedLines, line: LineOps) -> bool:
    """Recomputing and exchanging gradients happen in backward too, on whichever line is next."""
    run = unclaimed.diff.run
    if not line.backward_share or line.is_model or run.timeline.world_size > 1 or not line.ops:
        return False
    if any(passes_through(op.site.stack, "/utils/checkpoint.py") for op in line.ops):
        return False
    backward_s = line.backward_share * float(unclaimed.left(lines.in_backward)[0])
    return backward_s > COSTLY_BACKWARD_RATIO * max(
        line.op_s, float(unclaimed.left(line.columns)[0])
    )


def _explain_backward(lines: TracedLines, line: LineOps, evidence: Evidence) -> Explanation:
    top = max(line.ops, key=lambda op: (op.calls, op.seconds)).site
    return Explanation(
        f"This line's ops take {duration(line.op_s)}, but their gradients take {evidence.took}.",
        evidence.advise(INDEX_ONCE)
        if top.op.endswith(("index", "select", "slice", "gather", "narrow", "embedding"))
        else "write the line another way, or detach what needs no gradient.",
        top.stack,
        tuple(filter(None, [user_frame(top.stack)])),
    )


def _explain_batches(evidence: Evidence) -> Explanation:
    return Explanation(
        f"Making the next batch takes {evidence.took}, on the training thread."
        + _name_lines(evidence),
        evidence.advise(*_changes_for_line(evidence), BACKGROUND_BATCHES),
    )


def _explain_line(evidence: Evidence) -> Explanation:
    several = _name_lines(evidence)
    subject = "These lines take" if several else "This line takes"
    return Explanation(
        f"{subject} {evidence.took}, and that is not the model's own work.{several}",
        evidence.advise(*_changes_for_line(evidence), CHEAPER_LINE),
    )


def _name_lines(evidence: Evidence) -> str:
    return f" It goes to {', '.join(lines)}." if len(lines := evidence.name_lines()) > 1 else ""


def _changes_for_line(evidence: Evidence) -> list[Change]:
    line = next(iter(evidence.lines), None)
    builds = line is not None and _BUILDS_TENSOR.search(line.source) and evidence.stack[-1].user
    return [STACK_ARRAYS] if builds else []


CAUSES = [USER_CODE.shown_by("waste", Tier.SAMPLED, _claim, when=may_hold_waste)]
