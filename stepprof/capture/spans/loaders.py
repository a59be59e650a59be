"""Wraps the `DataLoader`, which PyTorch and OneFlow have alike."""

import sys
import weakref
from functools import partial
from types import ModuleType
from typing import Any

from stepprof.capture.core.adapter import Adapter
from stepprof.capture.core.instrument import Core
from stepprof.capture.patching.observer import RAISED, Arguments, Keywords, Observer
from stepprof.capture.patching.ownership import ignoring
from stepprof.capture.spans.fetches import Fetch, Fetches
from stepprof.capture.spans.loader_setup import describe_setup, holds_device_tensor
from stepprof.steps.calls import ITER, NEXT, SHUTDOWN

MAX_LOADERS = 4096


class LoaderSpans:
    def __init__(
        self, core: Core, adapter: Adapter, observer: Observer, loaders: ModuleType
    ) -> None:
        self._core, self._recorder = core, core.recorder
        self._adapter, self._observer = adapter, observer
        self._fetches = Fetches(core)
        self._described: dict[int, tuple[int | None, dict[str, Any]]] = {}
        self._on_device: set[int] = set()  # The loaders whose batches are there already.
        self._last_at: dict[int, weakref.ref[Any]] = {}  # The loader that each stack last iterated.
        self.time_loader(loaders.DataLoader, loaders._MultiProcessingDataLoaderIter)
        self._time_fetch(loaders._BaseDataLoaderIter, "__next__", NEXT)

    def time_loader(self, loader_class: type, iterator_class: type) -> None:
        """`iterator_class` is the one with workers, which also stop when it is dropped."""
        self._time_fetch(loader_class, "__iter__", ITER)
        self._time_fetch(iterator_class, "_shutdown_workers", SHUTDOWN)

    def _time_fetch(self, owner: type, name: str, role: int) -> None:
        around = self._observer.around(partial(self._enter, role), self._leave)
        self._core.patches.wrap(owner, name, around)

    def _enter(self, role: int, args: Arguments, _: Keywords) -> Fetch | None:
        recorder, source = self._recorder, args[0]
        if role == SHUTDOWN and (getattr(source, "_shutdown", True) or not recorder.on_thread()):
            return None
        # A loader and its iterators share this object, and nothing else does.
        loader = id(getattr(source, "_index_sampler", source))

        def will_open() -> bool:
            is_over = role == SHUTDOWN or (role == NEXT and _is_spent(source))
            return not is_over and self._fetches.likely_opens(loader)

        fetch = self._fetches.enter(self._adapter, loader, role, will_open)
        if recorder.on_thread():
            name = "num_workers" if role == ITER else "_num_workers"
            recorder.note_loader_workers(getattr(source, name, 0))
            if role == ITER or recorder.loader not in self._described:
                self._describe(source, role)
        return fetch

    def _describe(self, source: Any, role: int) -> None:
        """A loader that reads another has that one's batch size and set-up."""
        loader = self._recorder.loader
        size = getattr(getattr(source, "_index_sampler", None), "batch_size", None)
        setup = describe_setup(source)
        if role == ITER and self._replaces_another(source):
            setup["is_remade"] = True
        description = size if type(size) is int else None, setup
        if self._described.get(loader) != description:
            if len(self._described) >= MAX_LOADERS:
                self._described.clear()
            self._described[loader] = description
            self._core.journal.note("loader", loader, *description)

    def _replaces_another(self, source: Any) -> bool:
        """Whether the loader that was last iterated from here is gone."""
        if len(self._last_at) >= MAX_LOADERS:
            self._last_at.clear()
        key = self._core.sites.at(sys._getframe()).key
        before, self._last_at[key] = self._last_at.get(key), weakref.ref(source)
        return before is not None and before() is None

    def _leave(self, fetch: Fetch, result: object) -> None:
        self._fetches.leave(fetch, result is not RAISED)
        scheduler = self._core.scheduler
        if scheduler.allows_probes:  # On its way to a device, a batch can be read only here.
            scheduler.probe(self._core.events.batch, result)
            size, setup = self._described.get(fetch[0], (None, {}))
            if setup and fetch[0] not in self._on_device and holds_device_tensor(result):
                self._on_device.add(fetch[0])
                self._core.journal.note("loader", fetch[0], size, {"gives_device_tensors": True})


def _is_spent(iterator: Any) -> bool:
    with ignoring(Exception):  # An iterable dataset has no length.
        return bool(iterator._num_yielded >= len(iterator))
    return False
