"""The timed wrappers, and what they write down."""

import sys
from _thread import get_ident
from functools import partial
from time import perf_counter
from typing import Any

import torch

from stepprof.capture.core.call_ledger import BYTES, COUNT, SECONDS, WAITED
from stepprof.capture.core.device import DeviceClock
from stepprof.capture.core.events import begin, end, notify
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.core.journal import LiveCallSite
from stepprof.capture.core.stacks.sites import MAX_SITES
from stepprof.capture.instruments.syncs import effects
from stepprof.capture.instruments.syncs.effects import Classifier, Effect
from stepprof.capture.instruments.syncs.host_reads import ItemLookup, ReadStandIn
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.method_sets import MethodSet
from stepprof.capture.patching.observer import Arguments, Keywords, MakeWrapper
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.pytorch.compiler import observer_for

_TENSOR = torch.Tensor
_READS: dict[str, tuple[str, Classifier]] = {
    "__bool__": ("bool", effects.of_scalar_read),
    "__float__": ("float", effects.of_scalar_read),
    "__int__": ("int", effects.of_scalar_read),
    "__index__": ("index", effects.of_scalar_read),
    "__repr__": ("print", effects.of_scalar_read),
    "tolist": ("aten::tolist", effects.of_download),
    "cpu": ("aten::cpu", effects.of_download),
}
_COPIES: dict[str, tuple[str, Classifier]] = {
    "numpy": ("aten::numpy", effects.of_forced_download),
    "cuda": ("aten::cuda", effects.of_upload),
    "to": ("aten::to", effects.of_move),
    "copy_": ("aten::copy_", effects.of_copy),
}
# Where one of these makes nobody wait, a traced step lists it as an op of this name.
_AS_OPS = {"aten::copy_": "aten::copy_"} | dict.fromkeys(
    ("aten::to", "aten::cuda", "aten::cpu"), "aten::to"
)
# These may return while the stream in use still has work.
_LEAVE_WORK = ("Stream.synchronize", "Event.synchronize", "empty_cache")


class SyncWrappers(Instrument):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._recorder, self._events = core.recorder, core.events
        self._observer = observer_for(core.recorder)
        self._clock: DeviceClock | None = None
        self._is_installed = False
        self._is_in_call = False  # What a timed call calls is part of it.
        self._numbers: dict[tuple[object, ...], int] = {}  # A copy of the ledger's saves a call.
        self._own_s = 0.0  # The time spent in here since the last reading.
        core.events.reading.append(self._report_cost)
        core.events.device.append(self._follow_device)
        core.events.interruption.append(self._forget_call)

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._clock = clock
        if clock is not None and not self._is_installed:
            self._is_installed = True
            self._install()

    def _install(self) -> None:
        methods, patches = MethodSet(), self._core.patches
        item = ItemLookup(self._core, self._timed("aten::item", effects.of_scalar_read))
        methods.add_stand_in(_TENSOR, "item", item.method)
        for name, (op, classify) in _READS.items():
            original = getattr(_TENSOR, name)
            stand_in = ReadStandIn(original, self._timed(op, classify)(original))
            methods.add_stand_in(_TENSOR, name, stand_in)
        for name, (op, classify) in _COPIES.items():
            methods.add(_TENSOR, name, self._timed(op, classify))
        for owner in (torch.cuda.Stream, torch.cuda.Event):
            timed = self._timed(f"{owner.__name__}.synchronize", effects.of_wait)
            methods.add(owner, "synchronize", timed)
        patches.on_undo(methods.discard)
        self._events.compilation.append(methods.step_aside)
        methods.apply()
        # These are under the public functions, which the compiler knows by identity.
        for name, op in internals.SYNCHRONIZE_BINDINGS.items():
            patches.wrap(internals.native, name, self._timed(op, effects.of_wait))
        for name in internals.EMPTY_CACHE_BINDINGS:
            patches.wrap(internals.native, name, self._timed("empty_cache", effects.of_empty_cache))

    def _forget_call(self) -> None:
        self._is_in_call = False

    def _timed(self, op: str, classify: Classifier) -> MakeWrapper:
        before = partial(self._begin, op, classify, op not in _LEAVE_WORK)
        return self._observer.around(before, self._end)

    def _begin(
        self, op: str, classify: Classifier, drains: bool, args: Arguments, kwargs: Keywords
    ) -> Any:
        recorder, clock, entered = self._recorder, self._clock, perf_counter()
        if self._is_in_call or clock is None or clock.is_synchronizing or recorder.is_off:
            return None
        if internals.is_jit_tracing():
            return None
        # The program's own mode would see our questions.
        with internals.without_function_modes():
            # Reading a loss is by far the commonest, and needs no closer look.
            is_read = classify is effects.of_scalar_read and args and type(args[0]) is _TENSOR
            effect: Effect | None = effects.READ_FROM_CUDA if is_read and args[0].is_cuda else None
            if effect is None:
                with ignoring(Exception):  # The original explains bad arguments better.
                    effect = classify(args, kwargs)
            if effect is None:
                is_traced = self._events.op and op in _AS_OPS
                return (is_traced and begin(self._events.op, _AS_OPS[op], args, kwargs)) or None
            if get_ident() != recorder.thread:
                notify(self._events.wait_on_another_thread)
                return None
            kind, device, direction, tensor = effect
            size = tensor.numel() * tensor.element_size() if tensor is not None else 0
            site, endings = self._core.sites.at(sys._getframe(1)), None
            number = self._numbers.get(key := (op, kind, site.key, direction))
            if number is None or self._events.wait:
                call = LiveCallSite(op, kind, device or clock.device.kind, site, direction)
                if len(self._numbers) >= MAX_SITES:
                    self._numbers.clear()
                number = self._numbers[key] = self._core.ledger.number_of(call)
                endings = begin(self._events.wait, call, tensor)
        self._is_in_call = True
        point = clock.mark()
        empties_device = drains and clock.device.has_one_queue
        return point, number, size, drains, empties_device, endings, entered, perf_counter()

    def _end(self, state: Any, result: object) -> None:
        if type(state) is list:  # It made nobody wait, and is only an op of a traced step.
            end(state, result)
            return
        now, self._is_in_call = perf_counter(), False
        point, site, size, drains, empties_device, endings, entered, began = state
        seconds = now - began
        if point is not None:
            point.call = site, seconds, size
            if empties_device:
                point.done_by = now
        else:
            row = self._core.ledger.row(site, began)
            row[COUNT] += 1
            row[SECONDS] += seconds
            row[BYTES] += size
            row[WAITED] += seconds if drains else 0.0
        if endings:
            end(endings, seconds, size)
        self._own_s += began - entered

    def _report_cost(self, *_: object) -> None:
        self._recorder.add_hook_time(self._own_s)
        self._own_s = 0.0


INSTRUMENT = SyncWrappers
