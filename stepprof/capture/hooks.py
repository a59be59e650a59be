"""Wrappers for the calls that PyTorch and OneFlow share: modules and loaders."""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from time import perf_counter
from types import FrameType, ModuleType
from typing import Any

from stepprof.capture.adapter import Adapter
from stepprof.capture.fetches import Fetch, Fetches
from stepprof.capture.importlib_bootstrap_style import RAISED, Arguments, Keywords, Observer
from stepprof.capture.module_calls import CallStandIn, ModuleCalls
from stepprof.capture.module_clock import ModuleClock
from stepprof.capture.named_phases import NamedPhases
from stepprof.capture.ownership import ignoring, is_interruption
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import NOT_ENTERED, Recorder, Token
from stepprof.capture.recursion_limit import RecursionRoom
from stepprof.capture.shapes import InputSizes
from stepprof.steps.calls import (
    FETCH,
    FORWARD,
    INFERENCE,
    ITER,
    LEARNING,
    NEXT,
    NO_PARAMETERS,
    SHUTDOWN,
    VALIDATION,
)

MAX_MODULES = 4096
MAX_INPUTS = 16
MAX_LOADERS = 4096


class Hooks:
    def __init__(
        self,
        recorder: Recorder,
        adapter: Adapter,
        observer: Observer,
        tensor_type: type,
        is_grad_enabled: Callable[[], bool],
        shape_of: Callable[[Any], Any] = lambda tensor: tuple(tensor.shape),
    ) -> None:
        self.recorder, self.adapter, self.observer = recorder, adapter, observer
        self.before_pass: Callable[[FrameType | None], None] | None = None
        self.named_phases = NamedPhases(recorder)
        self._fetches = Fetches(recorder)
        self._tensor_type, self._shape_of = tensor_type, shape_of
        self._is_grad_enabled = is_grad_enabled
        self._sizes = InputSizes()
        self.module_calls = ModuleCalls(recorder, observer.is_compiling, adapter.call_entry)
        # These are kept by the ids of a module and its class. A class can hold a whole model.
        self._roles: dict[tuple[int, int], int] = {}
        self._trained: dict[tuple[int, int], int] = {}  # Of those that were seen training.
        self._callers: list[Any] = []
        self._described: dict[int, int | None] = {}  # Each loader's batch size.

    def install(self, patches: Patches, loaders: ModuleType) -> None:
        """The adapter itself puts `stand_in_for` where its modules' calls are looked up."""
        RecursionRoom(patches)
        self.time_loader(patches, loaders.DataLoader, loaders._MultiProcessingDataLoaderIter)
        self._time_fetch(patches, loaders._BaseDataLoaderIter, "__next__", NEXT)

    def stand_in_for(self, original: Any) -> CallStandIn:
        around = self.observer.around(self.enter_module, self.leave_module, gate=self.recorder)
        return CallStandIn(self.module_calls, original, around(original))

    def time_loader(self, patches: Patches, loader_class: type, iterator_class: type) -> None:
        """`iterator_class` is the one with workers, which also stop when it is dropped."""
        self._time_fetch(patches, loader_class, "__iter__", ITER)
        self._time_fetch(patches, iterator_class, "_shutdown_workers", SHUTDOWN)

    def enter_forward(
        self, module: Any, role: int | None, inputs: Sequence[Any], caller: FrameType | None
    ) -> Token | None:
        owner, kind = id(module), type(module)
        try:
            if role is None:
                role = self._role(module)
            shape, size = self._sizes.of((owner, *self._shapes(inputs, 2)))
        except Exception as error:  # It is a half-built module, or a tensor with no plain shape.
            if is_interruption(error):
                raise
            role, shape, size = role or LEARNING, 0, 0
        return self.recorder.enter(self.adapter, caller, FORWARD, owner, role, kind, shape, size)

    def enter_module(
        self, args: Arguments, kwargs: Keywords, caller: FrameType | None = None
    ) -> Any:
        recorder, module = self.recorder, args[0]
        owner, kind = id(module), type(module)
        if caller is None:  # The wrapper has called us, and the program or its framework that.
            caller = sys._getframe(2)
            caller = caller.f_back if caller.f_code is self.module_calls.entry else caller
        # The commonest call by far takes a short way: a model in training, given one plain tensor.
        if (
            len(args) == 2
            and type(args[1]) is self._tensor_type
            and (role := self._trained.get((owner, id(kind)))) is not None
            and not (kwargs or recorder.watch_modules or self.before_pass)
            and module.training
            and self._is_grad_enabled()
            and (known := self._sizes.known.get(hash((owner, self._shape_of(args[1])))))
        ):
            token = recorder.enter(self.adapter, caller, FORWARD, owner, role, kind, *known)
        elif recorder.busy:
            token = NOT_ENTERED
        else:
            if self.before_pass is not None:
                self.before_pass(caller)
            if recorder.on_module is not None and recorder.on_thread():
                recorder.on_module(kind)
            token = self.enter_forward(module, None, (*args[1:], *kwargs.values()), caller)
        if token is not NOT_ENTERED and not recorder.watch_modules:
            return token
        self.module_calls.nested_wrappers += 1
        if not recorder.watch_modules or recorder.off:
            return [token]
        clock, endings = recorder.meters.tracing.timed.clock, []
        is_named = recorder.meters.tracing.collector or recorder.on_module or clock is None
        if recorder.on_thread() and (is_named or recorder.options.nvtx_modules):
            endings.append(self._name_module(module, inner=token is NOT_ENTERED))
        if clock is not None and self._belongs_to_step(clock):
            if token is not NOT_ENTERED:
                self._probe_padding(clock, (args[1:], kwargs))
            if (visit := clock.enter(module, caller)) is not None:
                endings.append(partial(clock.leave, visit))
        return [token, *endings]

    def _belongs_to_step(self, clock: ModuleClock) -> bool:
        """A loader's transforms may be modules too. A device's backward has its own thread."""
        if self.recorder.on_thread():
            return self.recorder.phase != FETCH
        return bool(clock.backward_depth) and self.adapter.is_in_backward()

    def _probe_padding(self, clock: ModuleClock, batch: object) -> None:
        clock.watch.stop()
        if (share := self.adapter.filled_share(batch)) is not None:
            self.recorder.journal.writer.row("padding", perf_counter(), share)
        clock.watch.start(clock.watch.tally)

    def leave_module(self, state: Any, _: object) -> None:
        if type(state) is list:
            state, *endings = state
            self.module_calls.nested_wrappers -= 1
            while endings:
                endings.pop()()
        if state is not NOT_ENTERED:
            self.recorder.leave(state)

    def _time_fetch(self, patches: Patches, owner: type, name: str, role: int) -> None:
        enter = partial(self._enter_fetch, role)
        patches.wrap(owner, name, self.observer.around(enter, self._leave_fetch))

    def _enter_fetch(self, role: int, args: Arguments, _: Keywords) -> Fetch | None:
        recorder, source = self.recorder, args[0]
        if role == SHUTDOWN and (getattr(source, "_shutdown", True) or not recorder.on_thread()):
            return None
        # A loader and its iterators share this object, and nothing else does.
        loader = id(getattr(source, "_index_sampler", source))
        opens = None
        if recorder.meters.ranges is not None and role != ITER:
            opens = False if role == SHUTDOWN or _is_spent(source) else None
        fetch = self._fetches.enter(self.adapter, loader, role, opens)
        if recorder.on_thread():
            name = "num_workers" if role == ITER else "_num_workers"
            recorder.loader_workers = getattr(source, name, 0)
            if fetch is not None:
                recorder.loader = loader
            if role == ITER or recorder.loader not in self._described:
                self._describe_loader(source)
        return fetch

    def _describe_loader(self, source: Any) -> None:
        """A loader that reads another has that one's batch size."""
        loader = self.recorder.loader
        size = getattr(getattr(source, "_index_sampler", None), "batch_size", None)
        size = size if type(size) is int else None
        if self._described.get(loader, 0) != size:
            if len(self._described) >= MAX_LOADERS:
                self._described.clear()
            self._described[loader] = size
            self.recorder.journal.writer.note("loader", loader, size)

    def _leave_fetch(self, fetch: Fetch, result: object) -> None:
        self._fetches.leave(fetch, result is not RAISED)
        # On its way to a device, a batch can be read only here.
        if (clock := self.recorder.meters.tracing.timed.clock) is not None:
            self._probe_padding(clock, result)

    def _role(self, module: Any) -> int:
        key = id(module), id(type(module))
        role = self._roles.get(key)
        if role is None:
            if len(self._roles) >= MAX_MODULES:
                self._roles.clear()
                self._trained.clear()
            learns = [parameter.requires_grad for parameter in module.parameters()]
            role = self._roles[key] = (
                LEARNING if any(learns) else INFERENCE if learns else NO_PARAMETERS
            )
        if role == NO_PARAMETERS:
            return role
        if not module.training and key in self._trained:
            return VALIDATION
        if not self._is_grad_enabled():
            return INFERENCE
        if module.training:
            self._trained[key] = role
        return role

    def _shapes(self, values: Any, depth: int) -> list[tuple[int, ...]]:
        shapes: list[tuple[int, ...]] = []
        for value in values:
            if isinstance(value, self._tensor_type):
                shapes.append(self._shape_of(value))
            elif depth and isinstance(value, list | tuple | dict) and len(value) <= MAX_INPUTS:
                shapes += self._shapes(
                    value.values() if isinstance(value, dict) else value, depth - 1
                )
        return shapes

    def _name_module(self, module: Any, inner: bool) -> Callable[[], None]:
        """Tell the op tracer, NVTX and --step-on which module runs. Returns how to end that."""
        recorder = self.recorder
        if inner and recorder.on_module is not None:
            recorder.on_module(type(module))
        name = _child_name(self._callers[-1], module) if self._callers else None
        collector = recorder.meters.tracing.collector
        if collector is not None and collector.full and not inner:
            self.adapter.stop_trace()  # Or each further op would still pass through a wrapper.
        path = collector.modules if collector is not None else []
        ranges = recorder.meters.ranges if recorder.options.nvtx_modules else None
        self._callers.append(module)
        path.append(name or type(module).__name__)
        if ranges is not None:
            ranges.push(f"{name} ({type(module).__name__})" if name else type(module).__name__)

        def leave() -> None:
            self._callers.pop()
            path.pop()
            if ranges is not None:
                ranges.pop()

        return leave


def _child_name(parent: Any, child: Any) -> str | None:
    """`blocks.3`: a container that is never called itself counts as part of the name."""
    children = vars(parent).get("_modules", {})
    for name, module in children.items():
        if module is child:
            return str(name)
    for name, module in children.items():
        if type(module).__name__ in ("ModuleList", "ModuleDict", "Sequential"):
            inner = _child_name(module, child)
            if inner is not None:
                return f"{name}.{inner}"
    return None


def _is_spent(iterator: Any) -> bool:
    with ignoring(Exception):  # An iterable dataset has no length.
        return bool(iterator._num_yielded >= len(iterator))
    return False
