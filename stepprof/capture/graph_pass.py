"""Times the call of a ready-made graph, which may hold a whole training step."""

import sys
from collections.abc import Sequence

from stepprof.capture.adapter import Adapter
from stepprof.capture.recorder import NOT_ENTERED, Recorder

GRAPH_PHASE = "graph"  # forward, backward and update in one call


class GraphPass:
    """Made just before the call. `end` follows it."""

    def __init__(
        self,
        recorder: Recorder,
        adapter: Adapter,
        graph: int,
        role: int,
        trains: bool,
        shapes: Sequence[Sequence[int]] = (),
    ) -> None:
        self._recorder, self._adapter, self._graph = recorder, adapter, graph
        self._token = recorder.enter_forward(adapter, graph, role, shapes)
        self._trains = trains and self._token != NOT_ENTERED and recorder.enter_phase(GRAPH_PHASE)

    def end(self) -> None:
        recorder = self._recorder
        if self._trains:
            recorder.leave_phase()
        if self._token != NOT_ENTERED:
            recorder.leave(self._token)
        if self._trains:
            optimizer = -self._graph  # under the pass's own id it would look like the next turn
            update = recorder.enter_update(self._adapter, optimizer, sys._getframe(1))
            if update != NOT_ENTERED:
                recorder.leave_update(update)
