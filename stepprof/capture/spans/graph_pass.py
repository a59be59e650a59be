"""Times the call of a ready-made graph, which may hold a whole training step."""

import sys
from collections.abc import Sequence

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED, Token
from stepprof.capture.spans.modules import ModuleSpans
from stepprof.capture.spans.named_phases import NamedPhases, OpenPhase
from stepprof.steps.calls import UPDATE

GRAPH_PHASE = "graph"  # It is forward, backward and the update in one call.
# Its token, its phase, and the owner of the update that it holds, if any.
GraphPass = tuple[Token | None, OpenPhase | None, int | None]


class GraphSpans:
    def __init__(self, core: Core, adapter: Adapter, modules: ModuleSpans) -> None:
        self._recorder, self._adapter, self._modules = core.recorder, adapter, modules
        self._named_phases = NamedPhases(core)

    def enter(
        self, graph: object, role: int, trains: bool | None, inputs: Sequence[object] = ()
    ) -> GraphPass:
        """`trains` is None for a graph whose contents are unknown, which is no forward pass."""
        token = self._modules.enter_forward(graph, role, inputs, sys._getframe(1))
        if token is NOT_ENTERED or trains is False:
            return token, None, None
        # Under the pass's own id, the update would look like the loop's next turn.
        return token, self._named_phases.enter(GRAPH_PHASE), -id(graph) if trains else None

    def leave(self, graph_pass: GraphPass, _result: object = None) -> None:
        (token, phase, optimizer), recorder = graph_pass, self._recorder
        if phase is not None:
            self._named_phases.leave(phase)
        if token is not NOT_ENTERED:
            recorder.leave(token)
        if phase is not None and optimizer is not None:
            update = recorder.enter(self._adapter, sys._getframe(1), UPDATE, optimizer)
            if update is not NOT_ENTERED:
                recorder.leave(update)
