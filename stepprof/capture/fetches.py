"""Times `iter()` and `next()` on loaders. Only a fetch that returns can start a step."""

import sys
from time import perf_counter

from stepprof.capture.adapter import Adapter
from stepprof.capture.recorder import Recorder
from stepprof.steps.calls import EXHAUSTED, FETCH, FIRST, ITEM, ITER, NEXT

Fetch = tuple[int, int, float, int]  # The loader, the role, the start, and the phase before it.


class Fetches:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._fresh_loader: int | None = None  # Its `iter()` has not had its first `next()`.

    def enter(
        self, adapter: Adapter, loader: int, role: int, opens: bool | None = None
    ) -> Fetch | None:
        """`opens` says whether it will start a step, where that is known in advance."""
        recorder = self._recorder
        if not recorder.admit(adapter, FETCH):
            return None
        meters = recorder.meters
        if meters.clock is not None:
            meters.clock.open_fetch()
        fetch = loader, role, perf_counter(), recorder.phase
        recorder.busy, recorder.phase, recorder.loader_workers = True, FETCH, 0
        if meters.tracing.collector is not None:
            meters.tracing.note_fetch(fetch[2])
        if meters.ranges is not None:
            if self._likely_opens(loader) if opens is None else opens:
                meters.ranges.step(recorder.steps.number + 1)
            meters.ranges.push("data")
        return fetch

    def leave(self, fetch: Fetch, returned: bool, item_of: str | None = None) -> None:
        """With `item_of`, the description of such steps, a fetch that returned starts one."""
        recorder, now = self._recorder, perf_counter()
        if recorder.off:
            return
        loader, role, began, previous = fetch
        if role == NEXT:
            role = EXHAUSTED if not returned else FIRST if loader == self._fresh_loader else NEXT
        elif not returned:
            role = EXHAUSTED
        self._fresh_loader = loader if role == ITER and item_of is None else None
        recorder.busy, recorder.phase = False, previous
        kind = ITEM if item_of is not None and returned else FETCH
        call = recorder.calls.at(sys._getframe(1), kind, loader, role, item_of)
        recorder.write(call, began, now, recorder.loader_workers)
        recorder.announce(call, began)
        if recorder.meters.ranges is not None:
            recorder.meters.ranges.pop()
        recorder.hooks_s += perf_counter() - now

    def _likely_opens(self, loader: int) -> bool:
        """A range must begin before the fetch does, when it is not yet known to succeed."""
        recorder = self._recorder
        finder, anchor = recorder.finder, recorder.finder.rule.anchor
        if loader == self._fresh_loader or finder.may_join_steps or not finder.is_guessing:
            return False
        if recorder.steps.start is None:
            return True
        return (
            anchor is not None and recorder.sites.at(sys._getframe()).place().compare(anchor) <= 0
        )
