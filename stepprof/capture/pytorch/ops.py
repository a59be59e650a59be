"""Traces the ops of one step, and pauses for what is timed as a whole."""

import sys
from collections.abc import Callable
from time import perf_counter
from typing import Any

import torch

from stepprof.capture import profile_hook
from stepprof.capture.adapter import Device
from stepprof.capture.frame_variables import CopyGuard
from stepprof.capture.importlib_bootstrap_style import Observer
from stepprof.capture.journal import LiveCallSite
from stepprof.capture.op_collector import OpCollector
from stepprof.capture.ownership import ignoring
from stepprof.capture.pytorch.backward_lines import BackwardLines
from stepprof.capture.pytorch.backward_split import graph_nodes, is_in_backward, split_backward
from stepprof.capture.pytorch.op_rows import OpRows
from stepprof.capture.pytorch.op_watch import OpWatch, SeenOp
from stepprof.capture.recorder import Recorder
from stepprof.capture.shapes import describe_shapes
from stepprof.capture.sites import Site
from stepprof.steps.calls import FETCH

LAUNCHES_FOR_EACH_NODE = 1.2  # Of a backward pass's graph, with the leaves' nodes.


class OpTracer:
    def __init__(self, recorder: Recorder, observer: Observer) -> None:
        self._recorder, self._observer = recorder, observer
        self._lines: BackwardLines | None = None
        self.rows: OpRows | None = None  # It is None unless a step is being traced.
        self._watch = OpWatch(observer, self._add_op, self._add_cost)
        self.enter_op, self.leave_op = self._watch.enter_op, self._watch.leave_op
        self._copies: CopyGuard  # Each trace makes its own.
        self._is_paused = False
        self._backward_syncs: int | None = None  # It is None outside a backward pass.
        self._explicit_syncs: int | None = None  # Printing a tensor, for one, makes several.

    def start(self, collector: OpCollector, device: Device | None) -> bool:
        if torch._C._autograd._profiler_enabled():  # Its times would hold our cost.
            return False
        if device is not None and device.kind != "cuda":
            self._recorder.journal.skip("hidden syncs", "they are known only for CUDA")
        began = perf_counter()
        self.rows, self._is_paused = OpRows(collector, device), False
        self._backward_syncs = self._explicit_syncs = None
        self._lines = BackwardLines(self._recorder.meters.clock)
        self._copies = CopyGuard()
        if not self._watch.start():
            self.rows = None
            self._recorder.journal.skip("op tracing", profile_hook.TAKEN)
            return False
        collector.own_s += perf_counter() - began
        return True

    def stop(self) -> None:
        self._stop_watching()
        rows, self.rows = self.rows, None
        lines, self._lines = self._lines, None
        if rows is not None and lines is not None:
            lines.write(self._recorder.journal, self._recorder.steps.start or 0.0)
            self._copies.end()

    def pause(self) -> Callable[[], None] | None:
        """Returns how to go on."""
        rows = self.rows
        if rows is None or self._is_paused or not self._recorder.on_thread():
            return None
        if self._watch.is_inside or rows.collector.full:
            return None
        self._is_paused = True
        self._stop_watching()

        def resume() -> None:
            self._is_paused = False
            if self.rows is rows and not rows.collector.full and not self._watch.start():
                rows.collector.full = True

        return resume

    def step_aside(self) -> Callable[[], None] | None:
        """Like `pause`, but where that is not possible the trace ends early."""
        resume = self.pause()
        if resume is None and self.rows is not None and not self._is_paused:
            self.rows.collector.full = True
            self._stop_watching()
        return resume

    def begin_backward(self, roots: Any) -> Callable[[], None] | None:
        """A backward pass runs its ops from C++, so it counts as one. Returns how to end it."""
        rows = self.rows
        resume = self.pause()
        if rows is None or resume is None:
            return None
        self._backward_syncs = 0
        with ignoring(Exception), torch._C.DisableTorchFunction():
            self._backward_syncs = rows.syncs_in_backward(roots)
            if self._recorder.meters.clock is not None:
                self._sketch(round(LAUNCHES_FOR_EACH_NODE * sum(1 for _ in graph_nodes(roots))))
        lines = self._lines
        assert lines is not None
        began, added_before_s = perf_counter(), lines.watch.added_s
        end_split = split_backward(self._observer, lines.watch, roots, lines.edges, lines.unseen)

        def end() -> None:
            end_split()
            added_s = lines.watch.added_s - added_before_s
            rows.collector.own_s += added_s
            seconds = max(perf_counter() - began - added_s, 0)
            site = self._recorder.sites.at(sys._getframe())
            syncs, self._backward_syncs = self._backward_syncs, None
            rows.add_block("backward", site, seconds, syncs or 0)
            self._sketch(0, site if syncs else None)
            resume()

        return end

    def note_read_on_another_thread(self) -> None:
        """A device's backward pass runs its hooks and functions on a thread of PyTorch's."""
        if self._backward_syncs is not None and is_in_backward():
            self._backward_syncs += 1

    def begin_explicit(self, call: LiveCallSite, tensor: Any) -> LiveCallSite:
        """Adds what only a traced step knows to a call that is timed in every step."""
        rows = self.rows
        if rows is None:
            return call
        self._explicit_syncs = 0
        shapes = describe_shapes([tensor] if tensor is not None else [])
        origin = rows.placement.origin_of(tensor) if call.direction == "to_device" else None
        return call._replace(shapes=shapes, module=".".join(rows.collector.modules), origin=origin)

    def end_explicit(self, call: LiveCallSite, seconds: float, size: int) -> None:
        syncs, self._explicit_syncs = self._explicit_syncs, None
        if self.rows is not None and syncs is not None:
            self.rows.collector.add(call, seconds, size, max(syncs, 1), explicit=True)

    def _stop_watching(self) -> None:
        began = perf_counter()
        saw_all = self._watch.stop()
        if self.rows is not None:
            self.rows.collector.full |= not saw_all
            self.rows.collector.own_s += perf_counter() - began

    def _add_op(self, op: SeenOp) -> None:
        rows, recorder, began = self.rows, self._recorder, perf_counter()
        if rows is None:
            return
        # An exotic tensor costs its op's row, nothing more.
        with ignoring(Exception), torch._C.DisableTorchFunction():
            if self._explicit_syncs is not None:
                self._explicit_syncs += rows.count_syncs(op)
            else:
                site = recorder.sites.at(sys._getframe(2))
                queued = rows.add_op(op, site, loading=recorder.phase == FETCH)
                self._sketch(queued.launches, site if queued.syncs else None, op.seconds)
                if self._lines is not None:
                    self._lines.note_op(op.first_node, site)
        self._spend(rows.collector, perf_counter() - began)

    def _sketch(self, launches: int, sync_at: Site | None = None, seconds: float = 0.0) -> None:
        clock, journal = self._recorder.meters.clock, self._recorder.journal
        if clock is not None and clock.sketch is not None and self.rows is not None:
            clock.sketch.add_op(launches, self.rows.collector.own_s)
            if sync_at is not None:
                clock.sketch.add_hidden_sync(journal.stack_number(sync_at), seconds)

    def _add_cost(self, seconds: float) -> None:
        if self.rows is not None:
            self._spend(self.rows.collector, seconds)

    def _spend(self, collector: OpCollector, seconds: float) -> None:
        collector.spend(seconds)
        if collector.full:
            self._watch.stop()
