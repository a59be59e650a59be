"""For `run --kernels`: torch.profiler watches the last steps, after which the program ends anyway.

Once CUPTI has been attached it slows a run, even after the profiler has stopped. So the recording
ends where the watch begins.
"""

import gzip
import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from stepprof.capture.core.device import Device, DeviceClock
from stepprof.capture.core.events import Ending, stop_listening
from stepprof.capture.core.inspection.module_names import ModuleCall
from stepprof.capture.core.instrument import Core
from stepprof.capture.options import count_watched_steps
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import Arguments, Keywords, Observer
from stepprof.capture.patching.ownership import ignoring, is_interruption
from stepprof.recording.folders import kernel_trace_name

PROFILES_ITSELF = "the program uses PyTorch's profiler itself, and a second one would empty it"
_NSIGHT_VARIABLES = ("NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH")


class KernelWatch:
    """One step warms the profiler up and lets the ranks meet again, and the others are traced."""

    def __init__(self, core: Core) -> None:
        assert core.options.steps is not None
        self._core, self._pid = core, os.getpid()
        self._watched_steps = count_watched_steps(core.options.steps)
        self._device: Device | None = None
        self._profiler: Any = None
        self._is_tracing = self._is_over = self._is_in_own_call = False
        self._steps_traced = 0
        self._open_ranges: dict[int, Any] = {}
        self._end_step: Ending | None = None
        core.journal.facts(no_kernels="the program ended before the last of its --steps")
        core.events.device.append(self._follow_device)
        core.events.steps_left.append(partial(self._guarded, self._at_step_start))
        core.events.finish.append(partial(self._guarded, self._finish))
        core.events.release.append(self._discard)
        observer = Observer(partial(self._guarded, _raise), torch.compiler.is_compiling)
        for owner, name in internals.profiler_starts:
            core.patches.wrap(owner, name, observer.around(self._before_other_profiler))

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._device = clock.device if clock is not None else None

    def _guarded(self, action: Callable[..., object], *arguments: Any) -> None:
        """A fault here costs the kernels, and neither the recording nor the stop."""
        try:
            action(*arguments)
        except Exception as error:
            if is_interruption(error):
                raise
            reason = error.strerror if isinstance(error, OSError) else None
            self._give_up(f"the profiler failed ({reason or type(error).__name__})")

    def _at_step_start(self, steps_left: int, at: float) -> None:
        if self._is_over:
            self._discard()  # It may have been given up on a thread that could not stop it.
        elif steps_left <= 0:
            self._finish()
        elif self._profiler is None and steps_left <= self._watched_steps:
            self._begin(at)
        elif self._profiler is not None and (self._is_tracing or self._ask(self._start_trace)):
            self._mark_step()

    def _begin(self, at: float) -> None:
        adapter = self._core.recorder.adapter
        if adapter.name != "torch":
            self._give_up("it needs a program that trains with PyTorch")
        elif internals.is_profiler_on():
            self._give_up(PROFILES_ITSELF)
        elif any(map(os.environ.get, _NSIGHT_VARIABLES)):
            self._give_up("Nsight is attached, and only one tool can trace a device")
        elif not self._ask(partial(self._prepare, at)):
            self._core.journal.facts(no_kernels="the device was capturing a graph, or had failed")

    def _prepare(self, at: float) -> None:
        self._core.journal.note("until", at)
        self._core.scheduler.close()
        kinds = ["CPU"] if self._device is None else ["CPU", self._device.kind.upper()]
        supported = torch.profiler.supported_activities()  # type: ignore[no-untyped-call]
        activities = [each for each in supported if each.name in kinds]
        profiler = torch.profiler.profile(activities=activities, record_shapes=True)
        profiler.prepare_trace()
        self._profiler = profiler

    def _start_trace(self) -> None:
        if self._device is not None:
            self._device.synchronize()  # Work that was queued earlier would have no op.
        self._profiler.start_trace()
        self._is_tracing = True
        self._core.events.module.append(self._enter_module)

    def _ask(self, action: Callable[[], object]) -> bool:
        """The profiler waits for the device, which would spoil a graph that is being captured."""
        self._is_in_own_call = True
        try:
            if self._device is not None:
                return self._device.ask(action)
            action()
            return True
        finally:
            self._is_in_own_call = False

    def _mark_step(self) -> None:
        if self._end_step is not None:
            self._end_step()
        self._end_step = self._open_range(f"ProfilerStep#{self._core.steps.number}")
        self._steps_traced += 1

    def _enter_module(self, call: ModuleCall) -> Ending | None:
        """The profiler's own name for a module's call, which the importer knows."""
        return self._open_range(f"nn.Module: {call.name.in_full}")

    def _open_range(self, name: str) -> Ending:
        opened = internals.profiler_range(name)
        opened.__enter__()
        self._open_ranges[id(opened)] = opened
        return partial(self._close_range, opened)

    def _close_range(self, opened: Any) -> None:
        if self._open_ranges.pop(id(opened), None) is not None:
            opened.__exit__(None, None, None)

    def _before_other_profiler(self, arguments: Arguments, _: Keywords) -> None:
        if not self._is_in_own_call and getattr(arguments[0], "enabled", True):
            self._give_up(PROFILES_ITSELF)

    def _finish(self) -> None:
        profiler = self._profiler
        if not self._is_over and self._steps_traced and self._is_on_own_thread():
            self._close_ranges()
            if self._ask(profiler.stop_trace):
                self._profiler, self._is_tracing = None, False
                self._is_over = True
                self._keep_trace(profiler)
            else:
                self._give_up("the device was capturing a graph, or had failed")
        self._discard()

    def _keep_trace(self, profiler: Any) -> None:
        """Only its owner may read it, since it holds whatever the program has named its ranges."""
        folder = self._core.options.run_folder
        assert folder is not None
        adapter = self._core.recorder.adapter
        name = kernel_trace_name((adapter.ranks() or (0, 1))[0])
        self._core.journal.facts(no_kernels="the program ended while its trace was being written")
        with tempfile.TemporaryDirectory(prefix=".kernels-", dir=folder) as private:
            plain, packed = os.path.join(private, "trace.json"), os.path.join(private, name)
            profiler.export_chrome_trace(plain)
            with open(plain, "rb") as source, gzip.open(packed, "wb", compresslevel=1) as target:
                shutil.copyfileobj(source, target)
            os.chmod(packed, 0o600)
            os.replace(packed, os.path.join(folder, name))
        self._core.journal.facts(kernel_trace=name, no_kernels="")

    def _give_up(self, reason: str) -> None:
        self._core.journal.facts(no_kernels=reason)
        self._discard()

    def _discard(self) -> None:
        """Stop without a trace. The profiler belongs to a thread, and a forked child has none."""
        self._is_over = True
        stop_listening(self._core.events.module, self._enter_module)
        if self._profiler is None or not self._is_on_own_thread():
            return
        profiler, self._profiler, self._is_in_own_call = self._profiler, None, True
        try:
            with ignoring(Exception):
                self._close_ranges()
                if not self._is_tracing:  # Kineto can stop only what has started.
                    profiler.start_trace()
            with ignoring(Exception):
                internals.stop_profiler_without_waiting()
        finally:
            self._is_in_own_call = False

    def _close_ranges(self) -> None:
        """One that ended under a later profiler would write to this one's freed memory."""
        stop_listening(self._core.events.module, self._enter_module)
        for opened in reversed(list(self._open_ranges.values())):
            self._close_range(opened)

    def _is_on_own_thread(self) -> bool:
        return os.getpid() == self._pid and self._core.recorder.on_thread()


def _raise(error: BaseException) -> None:
    raise error
