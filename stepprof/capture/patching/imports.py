"""Runs a callback when the program itself imports a module."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from stepprof.capture.patching.observer import RAISED, Observer


class ImportWatcher:
    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self._before: dict[str, Callable[[], None]] = {}
        self._after: dict[str, list[Callable[[ModuleType], None]]] = {}

    def watch(
        self,
        name: str,
        after: Callable[[ModuleType], None],
        before: Callable[[], None] | None = None,
    ) -> None:
        module = sys.modules.get(name)
        if module is not None:
            after(module)
            return
        self._after.setdefault(name, []).append(after)
        if before is not None:
            self._before[name] = before
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def stop(self) -> None:
        self._after.clear()
        if self in sys.meta_path:
            sys.meta_path.remove(self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in self._after:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _NotifyingLoader(spec, self)  # type: ignore[assignment]
                return spec
        return None

    def run_before(self, name: str) -> None:
        self._before.pop(name, lambda: None)()

    def run_after(self, module: ModuleType, name: str) -> None:
        for after in self._after.pop(name, ()):
            after(module)


class _NotifyingLoader:
    """Stands in for the real loader until the module starts to run."""

    def __init__(self, spec: ModuleSpec, watcher: ImportWatcher) -> None:
        self._spec, self._watcher = spec, watcher
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    @property
    def exec_module(self) -> Any:
        return self._watcher.observer.around(self._before, self._after)(self._loader.exec_module)

    def _before(self, args: tuple[ModuleType, ...], _: object) -> ModuleType:
        self._spec.loader = args[0].__loader__ = self._loader
        self._watcher.run_before(self._spec.name)
        return args[0]

    def _after(self, module: ModuleType, result: object) -> None:
        if result is not RAISED:
            self._watcher.run_after(module, self._spec.name)
