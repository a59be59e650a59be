"""What lasts, across ranks: costs of every step, shifts and drifts."""

import numpy as np

from stepprof.analysis.findings.finding import Finding
from stepprof.analysis.findings.significance import OF_THE_MACHINE
from stepprof.analysis.ranks.blame import Blame
from stepprof.analysis.ranks.job_steps import JobSteps
from stepprof.analysis.ranks.lineup import levels
from stepprof.analysis.ranks.stalls import HIDDEN_SHARE, SHARED, same_line
from stepprof.analysis.ranks.views import RANKS_ALONE
from stepprof.analysis.ranks.waits import Waits
from stepprof.recording.model import Ints

SAME_SHIFT_STEPS = 10  # Ranks may find one shift so far apart.
SHIFT_WINDOW = 50


def merge_lasting(found: list[tuple[Finding, Ints]], waits: Waits, job: JobSteps) -> list[Blame]:
    """Each finding comes with the members in whose steps it was found."""
    merged: list[tuple[Finding, set[int]]] = []
    for finding, members in sorted(found, key=lambda p: (_is_vague(p[0]), -(p[0].lost_s or 0))):
        finders = next((them for other, them in merged if _is_same(finding, other, waits)), None)
        if finders is None:
            merged.append((finding, set(members.tolist())))
        else:
            finders.update(members.tolist())
    return [_blame(finding, np.array(sorted(them)), waits, job) for finding, them in merged]


def _is_vague(finding: Finding) -> bool:
    return finding.cause in OF_THE_MACHINE


def _is_same(finding: Finding, other: Finding, waits: Waits) -> bool:
    if "every_step" in (finding.pattern, other.pattern):
        return finding.pattern == other.pattern and same_line(finding, other)
    alike = same_line(finding, other) or _is_vague(finding)
    if "drift" in (finding.pattern, other.pattern):
        return alike
    first, second = waits.lineup.columns(finding.steps + other.steps)
    return alike and bool(abs(first - second) < SAME_SHIFT_STEPS)


def _blame(finding: Finding, finders: Ints, waits: Waits, job: JobSteps) -> Blame:
    blame = Blame(finding, finding.lost_s)
    if finding.cause == "communication":
        return blame
    if finding.lost_s is None:
        blame.put_on(finders, waits.lineup)
        return blame
    alike, affected = _find_alike(finding, finders, waits)
    blame.put_on(alike, waits.lineup)
    share = job.share_saved(alike, affected, finding.lost_s)
    blame.lost_s = share * finding.lost_s
    if share < 1 - HIDDEN_SHARE:
        blame.remarks.append("Another rank is slower still and hides it, until that is fixed.")
    return blame


def _find_alike(finding: Finding, finders: Ints, waits: Waits) -> tuple[Ints, slice]:
    """The members that have this cost, and the columns in which they have it."""
    own = waits.own
    if finding.pattern == "every_step":
        size, affected = waits.own_levels, slice(None)
        bar = size[finders].max() - SHARED * (finding.lost_s or 0) / own.shape[1]
    else:
        (first,) = waits.lineup.columns(finding.steps)
        part = max((own.shape[1] - first) // 4, 1)
        before, after = own[:, first : first + part], own[:, -part:]
        if finding.pattern == "shift":
            before, after = own[:, :first][:, -SHIFT_WINDOW:], own[:, first:][:, :SHIFT_WINDOW]
        if finding.faster:
            before, after = after, before
        size = levels(after) - levels(before)
        affected = slice(first) if finding.faster else slice(first, None)
        bar = min(SHARED * size[finders].max(), size[finders].max())
    alike = np.flatnonzero(size >= bar)
    if len(own) <= RANKS_ALONE + 1:  # Each rank was analysed alone.
        alike = np.intersect1d(alike, finders) if finding.steps else finders
    return alike, affected
