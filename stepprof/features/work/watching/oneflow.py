"""Notes the products of OneFlow's traced step. Its graph cannot be read, so each tensor that
requires a gradient is taken to get one."""

from typing import Any

import oneflow as flow

from stepprof.capture.core.events import Ending, TracedCall, stop_listening
from stepprof.capture.core.inspection.op_collector import OpCollector
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.features.work.watching.noted_ops import (
    Gradients,
    NotedOp,
    NotedTensor,
    is_noted,
    note_arguments,
    op_notes,
    sounds_costly,
)
from stepprof.steps.calls import FETCH


class OneFlowWork(Instrument):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        if core.options.peak_tflops:
            core.journal.facts(peak_tflops=core.options.peak_tflops)
        core.events.trace.append(self._watch)

    def _watch(self, collector: OpCollector) -> Ending | None:
        core, adapter, ops = self._core, self._core.recorder.adapter, list[NotedOp]()
        if adapter.name != "oneflow" or collector.reason == "slow":
            return None

        def note(call: TracedCall) -> None:
            if (is_noted(call.name) or sounds_costly(call.name)) and core.recorder.phase != FETCH:
                ops.append(_note_op(call, collector.module))

        def end() -> None:
            stop_listening(core.events.traced_op, note)
            if (start := core.steps.start) is not None:
                step = {"seen_share": 0} if collector.full else {}
                core.journal.note_later(op_notes, core.journal, start, ops, _gradients_of)
                core.journal.note("entry", start, "work_step", 0, step)

        core.events.traced_op.append(note)
        return end


def _note_op(call: TracedCall, module: str) -> NotedOp:
    op = NotedOp(call.name, [], {}, None, "", "", module, call.site)
    first = call.result if isinstance(call.result, flow.Tensor) else call.result[0]
    if not is_noted(call.name) or not first.is_local:
        return op
    arguments, keywords = note_arguments(call.name, call.arguments, call.keywords, _note_tensor)
    return op._replace(
        arguments=arguments,
        keywords=keywords,
        result=_note_tensor(first),
        dtype=str(first.dtype).removeprefix("oneflow."),
        device="cuda" if first.is_cuda else "cpu",
        has_graph=first.requires_grad,
    )


def _note_tensor(value: Any) -> NotedTensor | None:
    if not isinstance(value, flow.Tensor):
        return None
    is_parameter = isinstance(value, flow.nn.Parameter)
    return NotedTensor(tuple(value.shape), value.requires_grad, is_parameter)


def _gradients_of(op: NotedOp, tensor: NotedTensor) -> Gradients:
    return Gradients(int(op.has_graph and tensor.requires_grad))


INSTRUMENT = OneFlowWork
