"""Times `iter()` and `next()` on loaders. Only a fetch that returns can start a step."""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.events import Ending, begin, end
from stepprof.capture.core.instrument import Core
from stepprof.steps.calls import EXHAUSTED, FETCH, FIRST, ITEM, ITER, NEXT

# The loader, the role, the start, the phase before it, and its listeners' endings.
Fetch = tuple[int, int, float, int, list[Ending] | None]


class Fetches:
    def __init__(self, core: Core) -> None:
        self._core, self._recorder, self._on_fetch = core, core.recorder, core.events.fetch
        self._fresh_loader: int | None = None  # Its `iter()` has not had its first `next()`.

    def enter(
        self,
        adapter: Adapter,
        loader: int,
        role: int,
        will_open: Callable[[], bool] | None = None,
    ) -> Fetch | None:
        """`will_open` tells listeners whether it will start a step, if there is a better guess."""
        recorder, endings = self._recorder, None
        if not recorder.admit(adapter, FETCH):
            return None
        if self._on_fetch:
            endings = begin(self._on_fetch, will_open or partial(self.likely_opens, loader))
        return loader, role, perf_counter(), recorder.enter_fetch(loader), endings

    def leave(self, fetch: Fetch, returned: bool, item_of: str | None = None) -> None:
        """With `item_of`, the description of such steps, a fetch that returned starts one."""
        recorder, now = self._recorder, perf_counter()
        if recorder.is_off:
            return
        loader, role, began, previous, endings = fetch
        if role == NEXT:
            role = EXHAUSTED if not returned else FIRST if loader == self._fresh_loader else NEXT
        elif not returned:
            role = EXHAUSTED
        self._fresh_loader = loader if role == ITER and item_of is None else None
        recorder.leave_fetch(previous)
        kind = ITEM if item_of is not None and returned else FETCH
        call = self._core.calls.at(sys._getframe(1), kind, loader, role, item_of)
        recorder.write(call, began, now, recorder.loader_workers)
        recorder.announce(call, began)
        if endings:
            end(endings)
        recorder.add_hook_time(perf_counter() - now)

    def likely_opens(self, loader: int) -> bool:
        """A step's NVTX range must begin before its fetch does, which may yet fail."""
        steps = self._core.steps
        finder, anchor = steps.finder, steps.finder.rule.anchor
        if loader == self._fresh_loader or finder.may_join_steps or not finder.is_guessing:
            return False
        if steps.start is None:
            return True
        here = self._core.sites.at(sys._getframe()).place()
        return anchor is not None and here.compare(anchor) <= 0
