"""Wrappers for the calls that PyTorch and OneFlow share: modules and loaders."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter
from types import ModuleType
from typing import Any

from stepprof.capture.adapter import Adapter
from stepprof.capture.evaluation import INFERENCE, LEARNING, NO_PARAMETERS, VALIDATION
from stepprof.capture.fetches import Fetches
from stepprof.capture.importlib_bootstrap_style import RAISED, Arguments, Keywords, Observer
from stepprof.capture.ownership import ignoring, is_interruption
from stepprof.capture.patches import Patches
from stepprof.capture.recorder import NOT_ENTERED, Recorder

MAX_MODULES = 4096
MAX_INPUTS = 16


class Hooks:
    def __init__(
        self,
        recorder: Recorder,
        adapter: Adapter,
        observer: Observer,
        tensor_type: type,
        is_grad_enabled: Callable[[], bool],
        shape_of: Callable[[Any], Any] = attrgetter("shape"),
    ) -> None:
        self.recorder, self.adapter, self.observer = recorder, adapter, observer
        self.before_pass: Callable[[], None] | None = None
        self._fetches = Fetches(recorder)
        self._tensor_type, self._shape_of = tensor_type, shape_of
        self._is_grad_enabled = is_grad_enabled
        self._roles: dict[tuple[int, type], int] = {}
        self._trained: dict[tuple[int, type], int] = {}  # of those seen training
        self._callers: list[Any] = []

    def install(self, patches: Patches, module_class: type, loaders: ModuleType) -> None:
        around = self.observer.around
        patches.wrap(module_class, "__call__", around(self._enter_module, self._leave_module))
        for owner, name in (
            (loaders.DataLoader, "__iter__"),
            (loaders._BaseDataLoaderIter, "__next__"),
        ):
            enter = partial(self._enter_fetch, name == "__iter__")
            patches.wrap(owner, name, around(enter, self._leave_fetch))

    def _enter_module(self, args: Arguments, kwargs: Keywords) -> tuple[int, Any] | None:
        recorder = self.recorder
        token = NOT_ENTERED if recorder.busy else self._enter_forward(args, kwargs)
        if recorder.watch_modules and not recorder.off and recorder.on_thread():
            return token, self._name_module(args[0], inner=token == NOT_ENTERED)
        return None if token == NOT_ENTERED else (token, None)

    def _leave_module(self, state: tuple[int, Any], _: object) -> None:
        token, forget_name = state
        if forget_name is not None:
            forget_name()
        if token != NOT_ENTERED:
            self.recorder.leave(token)

    def _enter_fetch(self, starting: bool, args: Arguments, _: Keywords) -> tuple[int, bool] | None:
        """For a loader's `__iter__` (starting) or its iterator's `__next__`."""
        recorder, source = self.recorder, args[0]
        # A loader and its iterators share this object, and nothing else does.
        loader = id(getattr(source, "_index_sampler", source))
        is_last = recorder.meters.ranges is not None and not starting and _is_spent(source)
        entered = self._fetches.enter(self.adapter, loader, is_last)
        workers = getattr(source, "num_workers", 0) if starting else 0
        if workers:
            recorder.journal.facts(loader_workers=workers)
        return (loader, starting) if entered else None

    def _leave_fetch(self, state: tuple[int, bool], result: object) -> None:
        self._fetches.leave(*state, returned=result is not RAISED)

    def _enter_forward(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> int:
        recorder, module = self.recorder, args[0]
        if self.before_pass is not None:
            self.before_pass()
        if recorder.on_module is not None and recorder.on_thread():
            recorder.on_module(type(module))
        try:
            role = self._trained.get((id(module), type(module)))
            if role is None or not module.training or not self._is_grad_enabled():
                role = self._role(module)
            shapes = self._shapes((*args[1:], *kwargs.values()) if kwargs else args[1:], 2)
        except Exception as error:  # A half-built module, or a tensor with no plain shape.
            if is_interruption(error):
                raise
            role, shapes = LEARNING, []
        return recorder.enter_forward(self.adapter, id(module), role, shapes)

    def _role(self, module: Any) -> int:
        key = id(module), type(module)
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
                shape = tuple(self._shape_of(value))
                hash(shape)  # raises for symbolic sizes
                shapes.append(shape)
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
