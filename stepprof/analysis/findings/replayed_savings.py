"""What a fix would save in every step of a run on a device, from a replay without its cost."""

from collections.abc import Callable, Collection

import numpy as np

from stepprof.analysis.findings.deltas import Delta
from stepprof.analysis.findings.diff import Diff
from stepprof.analysis.findings.significance import SAVED_OF_BOUND
from stepprof.analysis.replay import Step, TypicalStep
from stepprof.recording.frames import Frame
from stepprof.recording.model import CallSite

BLOCKING_CALLS = ("host_sync", "device_copy")
SYNC_HANDICAP = 0.9  # Removing a cost is a surer fix than hiding it behind queued work.
MIN_JOINT_SHARE = 0.2  # Of what removing all syncs saves: the part that neither set saves alone.
NEEDLESS_SHARE = 0.05
MAX_LINES = 24

Fix = Callable[[Step], Step]
Lines = Collection[Frame | None]


def replay_losses(diff: Diff, deltas: list[Delta], typical: TypicalStep) -> None:
    """Two fixes may remove the same idling. The better one gets it, and the other what is left."""
    replay = Replay(diff, typical)
    alone = {delta: replay.saving(replay.plan(delta)[0]) for delta in deltas}
    for delta in sorted(deltas, key=lambda each: -alone[each] * _worth(each)):
        fix, delta.partners = replay.plan(delta)
        least, likely, most = replay.apply(fix)
        delta.lost = np.array([likely])
        delta.lost_range = min(least, likely, most), max(least, likely, most)


def _worth(delta: Delta) -> float:
    if delta.fix_only_reduces_cost:
        return SAVED_OF_BOUND
    return SYNC_HANDICAP if delta.cause in BLOCKING_CALLS else 1


class Replay:
    def __init__(self, diff: Diff, typical: TypicalStep) -> None:
        self._diff, self._typical = diff, typical
        self._versions = list(typical.versions)
        self._calls = typical.calls
        self._lines = [call and diff.run.line_of(call.stack) for call in self._calls]

    def saving(self, fix: Fix) -> float:
        return self._saving(self._versions[1], fix(self._versions[1]))

    def apply(self, fix: Fix) -> list[float]:
        """Returns what it saves in each version of the step."""
        before, self._versions = self._versions, [fix(each) for each in self._versions]
        return list(map(self._saving, before, self._versions))

    def plan(self, delta: Delta) -> tuple[Fix, tuple[CallSite, ...]]:
        """The fix, and the syncs that must all go for it to save its time."""
        typical = self._typical
        if delta.model_share:
            return lambda step: step.with_less_work(delta.model_share * typical.in_model), ()
        if delta.exchange_s:
            waiting = typical.in_collectives
            waiting_s = typical.scale * typical.versions.likely.work_s[waiting].sum()
            share = min(delta.exchange_s / max(waiting_s, 1e-12), 1)
            return lambda step: step.with_less_work(share * waiting), ()
        lines, host_s = set[Frame | None](), np.zeros(len(self._calls))
        synced = {line for line, call in zip(self._lines, self._calls, strict=True) if call}
        for column, seconds in zip(delta.columns, delta.cells[0].tolist(), strict=True):
            account = self._diff.accounts[column]
            line = self._diff.run.line_of(account.stack)
            if (account.is_timed or account.cause in BLOCKING_CALLS) and line in synced:
                lines.add(line)
            elif seconds:
                host_s += seconds * typical.locate(account.line, account.phase)
        partners: tuple[CallSite, ...] = ()
        if lines and delta.cause in (*BLOCKING_CALLS, "cpu_op"):
            lines, partners = self._find_partners(lines)
        remove, in_small_ops = self._remove(lines), delta.cause == "many_small_ops"
        host_s /= typical.scale
        return lambda step: remove(step).with_less_host_time(host_s, in_small_ops), partners

    def _find_partners(
        self, own: set[Frame | None]
    ) -> tuple[set[Frame | None], tuple[CallSite, ...]]:
        """Without one sync, the next may simply take over its wait."""
        left = np.flatnonzero(self._versions[1].drains).tolist()
        sites = {self._lines[n]: call for n in reversed(left) if (call := self._calls[n])}
        others = sites.keys() - own
        whole, mine, theirs = (self.saving(self._remove(s)) for s in (own | others, own, others))
        is_joint = whole - mine - theirs > MIN_JOINT_SHARE * whole
        lines, needed = own | others if is_joint else set(own), []
        enough = (1 - NEEDLESS_SHARE) * (whole if is_joint else mine)
        for line in [each for each in sites if each in lines][:MAX_LINES]:
            if self.saving(self._remove(lines - {line})) < enough:
                needed.append(sites[line])
            elif line not in own:
                lines.remove(line)
        return lines, tuple(reversed(needed))

    def _remove(self, lines: Lines) -> Fix:
        which = np.array([line in lines for line in self._lines], bool)
        return lambda step: step.without_calls(which)

    def _saving(self, before: Step, after: Step) -> float:
        return max(before.seconds - after.seconds, 0) * self._typical.scale
