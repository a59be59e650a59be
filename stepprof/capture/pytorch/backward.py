"""The spans of backward passes, and whether anomaly detection is on during them."""

import sys
from time import perf_counter
from typing import Any

import torch

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.events import begin
from stepprof.capture.core.instrument import Core
from stepprof.capture.core.recorder import NOT_ENTERED
from stepprof.capture.core.stacks.sites import Site
from stepprof.capture.patching.observer import Arguments, Keywords, Observer
from stepprof.capture.patching.torch_internals import RUN_BACKWARD
from stepprof.capture.pytorch.compiler import is_building_graph
from stepprof.steps.calls import ACCUMULATES, BACKWARD

_is_anomaly_enabled = torch.is_anomaly_enabled


class BackwardSpans:
    def __init__(self, core: Core, adapter: Adapter, observer: Observer) -> None:
        self._core, self._recorder, self._adapter = core, core.recorder, adapter
        self._on_backward, self._on_gradients = core.events.backward, core.events.gradients
        self._anomaly_site: Site | None = None
        self._has_noted_anomaly_mode = False
        patches, around = core.patches, observer.around
        # Both backward() and grad() end up here, and the compiler knows those two by identity.
        patches.wrap(torch.autograd, RUN_BACKWARD, around(self._enter, core.recorder.leave))
        patches.wrap(torch.autograd.detect_anomaly, "__enter__", around(self._note_switch))
        patches.wrap(torch.autograd.set_detect_anomaly, "__init__", around(self._note_switch))

    def _enter(self, args: Arguments, kwargs: Keywords) -> Any:
        recorder = self._recorder
        if recorder.is_updating:
            self._adapter.end_abandoned_update(sys._getframe())
        role = ACCUMULATES if kwargs.get("accumulate_grad") else 0
        token = recorder.enter(self._adapter, sys._getframe(2), BACKWARD, 0, role)
        if _is_anomaly_enabled() and token is not NOT_ENTERED and not is_building_graph():
            self._note_anomaly_mode()
        if (self._on_backward or self._on_gradients) and not is_building_graph():
            roots, inputs = args[0] if args else (), args[4] if len(args) > 4 else ()
            endings = begin(self._on_backward, roots)
            return [token, *endings, *begin(self._on_gradients, roots, inputs)]
        return token

    def _note_switch(self, *_: object) -> None:
        if not (self._recorder.is_busy or is_building_graph() or _is_anomaly_enabled()):
            self._anomaly_site = self._core.sites.at(sys._getframe())

    def _note_anomaly_mode(self) -> None:
        if not self._has_noted_anomaly_mode and self._core.steps.index >= 2:
            self._has_noted_anomaly_mode = True
            self._core.journal.facts(anomaly_detection=True)
            self._core.journal.event("debug_mode", perf_counter(), 0.0, self._anomaly_site)
