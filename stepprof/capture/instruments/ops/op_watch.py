"""Sees each op that Python calls on one thread, and leaves PyTorch's dispatcher alone.

A dispatch mode changes which kernels run. A function mode that stays on changes what Python code
does: it turns fast paths off, and makes compiled code compile again. So this uses neither.

- A profile function hears of each call of a built-in function, but not of its arguments.
- To learn those, a function mode is pushed for that one call. PyTorch takes it off again before
  it runs the op, so neither the op nor any Python code ever runs under it.
- Operators such as `+` and `[]` make no such call. They have wrappers for the traced step.
"""

import functools
import gc
import sys
from collections.abc import Callable
from itertools import chain
from operator import itemgetter
from threading import get_ident
from time import perf_counter
from types import FrameType, FunctionType
from typing import Any, NamedTuple

import torch

from stepprof.capture.instruments.ops import op_names
from stepprof.capture.patching import profile_hook
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.method_sets import MethodSet
from stepprof.capture.patching.observer import RAISED, Arguments, Keywords, Observer
from stepprof.capture.patching.ownership import hide_frames, is_ours
from stepprof.capture.patching.stand_ins import MethodStandIn, SwitchableMethod, call_from

EVENTS_BETWEEN_REPORTS = 1000
CALIBRATION_CALLS = 40
MAX_YOUNG_OBJECTS = 100_000


class SeenOp(NamedTuple):
    name: str
    args: Arguments
    kwargs: Keywords
    result: Any
    seconds: float
    first_node: int = 0  # The number of the first autograd node that it can have made.


class OpWatch:
    """`on_cost` is told how long it took to hear the calls and returns that were no ops."""

    def __init__(
        self,
        observer: Observer,
        on_op: Callable[[SeenOp], None],
        on_cost: Callable[[float], None],
    ) -> None:
        self._observer, self._on_op, self._on_cost = observer, on_op, on_cost
        self._operators: MethodSet | None = None
        self._thread = 0  # It is zero while nothing is watched.
        self._events, self._event_s = 0, 0.0
        self.is_inside = False  # What an op or our own bookkeeping calls is no op of its own.
        self._builtin: Any = None  # The function whose call has begun.
        self._needs_mode = False
        self._name, self._began, self._first_node = "", 0.0, 0
        self._seen: SeenOp | None = None
        self._visitor: FrameType | None = None  # Python code that runs during that call.
        self._is_mode_hidden = False  # From the visitor.

    def start(self) -> bool:
        """False if the program has its own profile function."""
        if self._operators is None:
            self._operators = self._wrap_operators()
        self._thread, self.is_inside = get_ident(), False
        if not profile_hook.add(self._on_event):
            self._thread = 0
            return False
        self._event_s = self._event_s or _time_an_event()
        self._operators.apply()
        return True

    def stop(self) -> bool:
        """False if some ops went unseen, because the program took the profile function."""
        if not self._thread or self._operators is None:
            return True
        saw_all = True
        # On another thread, or inside an op, the profile function has to clean up after itself.
        if self._thread == get_ident() and not (self._builtin is not None and self.is_inside):
            saw_all = profile_hook.remove(self._on_event)
            self._abandon_call()
        self._thread = 0
        self._operators.lift()
        self._report_events()
        return saw_all

    def _on_event(self, frame: FrameType, event: str, callee: Any) -> None:
        self._events += 1
        try:
            if self.is_inside:
                return
            if self._builtin is not None:
                self._follow_call(frame, event)
            elif self._thread != get_ident():
                profile_hook.remove(self._on_event)
            elif event == "c_call":
                name = op_names.name_of_builtin(callee)
                if name is not None:
                    self._begin_call(callee, name)
                elif callee is sys.getprofile and not is_ours(frame.f_code):
                    profile_hook.remove(self._on_event)  # The program gets the answer it expects.
            elif self._events > EVENTS_BETWEEN_REPORTS:
                self._report_events()
        except BaseException as error:
            self._abandon_call()
            try:
                self._observer.on_error(error)
            except BaseException:
                hide_frames(error)
                raise
        finally:
            if profile_hook.WRITES_LOCALS_BACK:
                frame.f_locals  # noqa: B018

    def _begin_call(self, builtin: Any, name: str) -> None:
        # To call a mode, PyTorch looks the method up on the class. Where a stand-in of ours
        # answers that, PyTorch would drop whatever a signal handler raised meanwhile.
        method = _TENSOR_METHODS.get(builtin.__name__)
        has_stand_in = isinstance(method, MethodStandIn | SwitchableMethod)
        has_stand_in &= builtin.__module__ is None
        if _is_being_recorded() or (has_stand_in and name not in op_names.READS):
            return
        self._builtin, self._name, self._seen = builtin, name, None
        self._needs_mode = not has_stand_in and name != op_names.FROM_BUFFER
        self._first_node = internals.next_graph_node()
        if self._needs_mode:
            internals.push_function_mode(self)
        self._began = perf_counter()

    def _abandon_call(self) -> None:
        self._pop_mode()
        self._builtin = self._visitor = self._seen = None

    def _pop_mode(self) -> bool:
        depth = internals.count_function_modes()
        if depth and internals.function_mode_at(depth - 1) is self:
            internals.pop_function_mode()
            return True
        return False

    def _follow_call(self, frame: FrameType, event: str) -> None:
        if frame.f_code is _HANDLER:
            return
        # Reading the arguments may run Python code, such as a finalizer. It must see no mode,
        # and PyTorch must find the mode again afterwards, having already decided to call it.
        # Once PyTorch has taken the mode off itself, it is also the one to put it back.
        if self._visitor is not None:
            if event == "return" and frame is self._visitor:
                self._visitor = None
                if self._is_mode_hidden:
                    internals.push_function_mode(self)
        elif event == "call":
            self._visitor, self._is_mode_hidden = frame, self._pop_mode()
        else:
            self._pop_mode()
            seen, builtin, self._seen, self._builtin = self._seen, self._builtin, None, None
            if not self._needs_mode and event == "c_return":
                seconds, is_read = perf_counter() - self._began, self._name in op_names.READS
                given, result = ((builtin.__self__,), None) if is_read else ((), _newest_tensor())
                seen = SeenOp(self._name, given, {}, result, seconds, self._first_node)
            if seen is not None and self._thread:
                self._on_op(seen)

    def __torch_function__(
        self, original: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        was_inside, self.is_inside = self.is_inside, True
        try:
            builtin, name, kwargs = self._builtin, self._name, kwargs or {}
            function, given = original, args
            # PyTorch finds a method again by its name, where an override may stand that has
            # already run. So call the very method that the program called.
            is_method = args and args[0] is getattr(builtin, "__self__", None)
            if is_method and original is getattr(torch.Tensor, builtin.__name__, None):
                function, given = builtin, args[1:]
            call = call_from(sys._getframe().f_back)
            began = perf_counter()
            result = call(function, given, kwargs)
            seconds = perf_counter() - began
            name = (
                internals.name_of_registered_op(original) if op_names.is_registered(name) else name
            )
            self._seen = SeenOp(name, args, kwargs, result, seconds, self._first_node)
            return result
        except BaseException as error:
            hide_frames(error)
            raise
        finally:
            self.is_inside = was_inside

    def _wrap_operators(self) -> MethodSet:
        operators = MethodSet()
        for method, name in op_names.OPERATORS.items():
            original = getattr(torch.Tensor, method, None)
            if original is not None and not isinstance(original, FunctionType):
                before = functools.partial(self.enter_op, name)
                around = self._observer.around(before, self.leave_op)
                operators.add(torch.Tensor, method, around)
        return operators

    def enter_op(self, name: str, args: Arguments, kwargs: Keywords) -> Any:
        """For a wrapper, which knows the arguments. Unless it returns None, `leave_op` follows."""
        if self.is_inside or self._thread != get_ident():
            return None
        if sys.getprofile() is None:
            # A signal's handler raised in the profile function during an op. Python then took the
            # function away, and PyTorch put back the mode that the function should have removed.
            self._abandon_call()
        if self._builtin is not None or _is_being_recorded():
            return None
        self.is_inside = True
        return name, args, kwargs, internals.next_graph_node(), perf_counter()

    def leave_op(self, state: Any, result: Any) -> None:
        try:
            name, args, kwargs, first_node, began = state
            seconds = perf_counter() - began
            if result is not RAISED and result is not NotImplemented and self._thread:
                self._on_op(SeenOp(name, args, kwargs, result, seconds, first_node))
        finally:
            self.is_inside = False

    def _report_events(self) -> None:
        events, self._events = self._events, 0
        self._on_cost(events * self._event_s)


_TENSOR_METHODS = vars(torch.Tensor)
_HANDLER = OpWatch.__torch_function__.__code__


def _time_an_event() -> float:
    """Call it while the profile function listens."""

    def call_builtin() -> int:
        return abs(0)

    times = []
    for _ in range(3):  # The quickest round is the one that nothing else disturbed.
        began = perf_counter()
        for _ in range(CALIBRATION_CALLS):
            call_builtin()
        times.append(perf_counter() - began)
    return min(times) / (4 * CALIBRATION_CALLS)  # Each function is called, and returns.


def _is_being_recorded() -> bool:
    """`torch.jit.trace` and a dispatch mode would record our questions about a tensor."""
    return bool(internals.is_jit_tracing() or internals.count_dispatch_modes())


def _newest_tensor() -> Any:
    """`from_numpy` consults no mode, but its result is the collector's youngest tensor.

    A thread that is building a tuple raises if anyone else holds it. So iterators that are written
    in C get the young objects and drop them again, with no switch of threads in between.
    """
    if gc.get_count()[0] >= MAX_YOUNG_OBJECTS:
        return None
    young: list[Any] = []
    fill = map(young.extend, map(itemgetter(slice(-16, None)), map(gc.get_objects, [0])))
    last_of_each_class = map(dict, map(zip, map(map, [type], [young]), [young]))
    find = map(dict.get, last_of_each_class, [torch.Tensor])
    return list(chain(fill, find, map(list.clear, [young])))[1]
