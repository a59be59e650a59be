"""Times the call of a ready-made graph, which may hold a whole training step."""

import sys
from collections.abc import Sequence

from stepprof.capture.hooks import Hooks
from stepprof.capture.recorder import NOT_ENTERED
from stepprof.steps.calls import UPDATE

GRAPH_PHASE = "graph"  # It is forward, backward and the update in one call.


class GraphPass:
    """Made just before the call. `end` follows it.

    `trains` is None for a graph whose contents are unknown. That is not called a forward pass.
    """

    def __init__(
        self,
        hooks: Hooks,
        graph: object,
        role: int,
        trains: bool | None,
        inputs: Sequence[object] = (),
    ) -> None:
        self._hooks, self._graph, self._trains = hooks, id(graph), trains
        self._token = hooks.enter_forward(graph, role, inputs, sys._getframe(1))
        entered = trains is not False and self._token is not NOT_ENTERED
        self._phase = hooks.named_phases.enter(GRAPH_PHASE) if entered else None

    def end(self) -> None:
        recorder = self._hooks.recorder
        if self._phase is not None:
            self._hooks.named_phases.leave(self._phase)
        if self._token is not NOT_ENTERED:
            recorder.leave(self._token)
        if self._phase is not None and self._trains:
            optimizer = -self._graph  # Under the pass's own id it would look like the next turn.
            update = recorder.enter(self._hooks.adapter, sys._getframe(1), UPDATE, optimizer)
            if update is not NOT_ENTERED:
                recorder.leave(update)
