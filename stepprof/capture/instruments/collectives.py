"""Times a rank's waits in collectives. Only a process in a group of several gets this.

With gloo the host waits. With NCCL the host goes on and its stream waits, so two events time that.
"""

import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

import torch

from stepprof.capture.core.device import DeviceClock, Point
from stepprof.capture.core.instrument import Core, Instrument
from stepprof.capture.core.threads.collector_room import make_room
from stepprof.capture.patching import torch_internals as internals
from stepprof.capture.patching.observer import Arguments, Keywords, MakeWrapper
from stepprof.capture.patching.stand_ins import on_new_code
from stepprof.capture.pytorch.backward_split import HOOK_ALLOCATIONS, is_in_backward
from stepprof.capture.pytorch.compiler import observer_for
from stepprof.recording.format import COLLECTIVE, GRADIENTS, RECEIVE, SEND

# These are under the public functions, which the compiler knows by identity. Since PyTorch 2.7 a
# blocking one runs on the caller's stream, and no wait follows it.
GROUP_METHODS = {"send": SEND, "recv": RECEIVE, "recv_anysource": RECEIVE} | dict.fromkeys(
    """allreduce allreduce_coalesced allgather allgather_coalesced _allgather_base all_gather_single
    allgather_into_tensor_coalesced all_gather_single_coalesced
    reduce_scatter _reduce_scatter_base reduce_scatter_single
    reduce_scatter_tensor_coalesced reduce_scatter_single_coalesced
    alltoall alltoall_base all_to_all_single gather gather_into_tensor gather_single
    barrier broadcast reduce scatter _end_coalescing""".split(),  # noqa: SIM905
    COLLECTIVE,
)
# These wait on the host themselves, and return nothing to wait for.
BLOCKING_GROUP_METHODS = ("monitored_barrier",)


class Wait(NamedTuple):
    began: float
    kind: int
    point: Point | None


class CollectiveWatch(Instrument):
    def __init__(self, core: Core) -> None:
        super().__init__(core)
        self._recorder, self._observer = core.recorder, observer_for(core.recorder)
        self._clock: DeviceClock | None = None
        self._installed = False
        self._in_backward = False
        self._gradients: Wait | None = None
        self._latest_kind = COLLECTIVE  # A wait does not say what it is for.
        core.events.device.append(self._follow_device)
        core.events.review.append(self._install_if_distributed)
        core.events.interruption.append(self._forget_backward)

    def _follow_device(self, clock: DeviceClock | None) -> None:
        self._clock = clock

    def _install_if_distributed(self, _: float) -> None:
        """The group may be made after the first call of the model."""
        adapter = self._recorder.adapter
        if self._installed or adapter.name != "torch" or (adapter.ranks() or (0, 1))[1] == 1:
            return
        self._installed = True
        patches, around = self._core.patches, self._observer.around
        distributed: Any = torch.distributed
        for name, kind in GROUP_METHODS.items():
            issue = around(partial(self._begin_issuing, kind), self._end_on_device)
            patches.wrap(distributed.ProcessGroup, name, _as_method(name, issue))
        for name in BLOCKING_GROUP_METHODS:
            block = around(lambda *_: self._begin(COLLECTIVE), self._end_on_host)
            patches.wrap(distributed.ProcessGroup, name, _as_method(name, block))
        wait = around(self._begin_waiting, self._end_on_host)
        patches.wrap(distributed.Work, "wait", _as_method("wait", wait))
        patches.wrap(
            distributed, internals.BROADCAST_BUFFERS, wait
        )  # DDP's buffers go through this.
        patches.wrap(torch.cuda.Event, "wait", around(self._begin_joining, self._end_on_device))
        backward = around(self._enter_backward, self._leave_backward)
        patches.wrap(torch.autograd, internals.RUN_BACKWARD, backward)

    def _begin(self, kind: int, stream: Any = None) -> Wait | None:
        recorder = self._recorder
        is_ours = recorder.on_thread() or (self._in_backward and is_in_backward())
        if recorder.is_off or self._gradients is not None or not is_ours:
            return None
        clock = self._clock
        point = clock.open_collective(stream) if clock is not None else None
        return Wait(perf_counter(), kind, point)

    def _begin_issuing(self, kind: int, *_: object) -> Wait | None:
        self._latest_kind = kind
        return self._begin(kind) if self._clock is not None else None

    def _begin_waiting(self, *_: object) -> Wait | None:
        return self._begin(self._latest_kind)

    def _begin_joining(self, args: Arguments, kwargs: Keywords) -> Wait | None:
        """FSDP runs its collectives on streams of its own, and makes the model's wait for them."""
        frame: Any = sys._getframe(2)
        while frame is not None and frame.f_globals.get("__name__") == "torch.cuda.streams":
            frame = frame.f_back
        if frame is None or not frame.f_globals.get("__name__", "").startswith("torch.distributed"):
            return None
        return self._begin(COLLECTIVE, args[1] if len(args) > 1 else kwargs.get("stream"))

    def _end_on_host(self, wait: Wait, _: object) -> None:
        recorder, seconds = self._recorder, perf_counter() - wait.began
        if not recorder.is_off:
            stack = self._stack()
            row = wait.began + seconds / 2, seconds, stack, wait.kind
            self._core.journal.row("collectives", *row)
            self._close(wait, stack)

    def _end_on_device(self, wait: Wait, _: object) -> None:
        if wait.point is not None:
            self._close(wait, self._stack())

    def _close(self, wait: Wait, stack: int) -> None:
        clock = self._clock
        if wait.point is not None and clock is not None:
            clock.close_collective(wait.point, stack, wait.kind)

    def _stack(self) -> int:
        recorder = self._recorder
        site = self._core.sites.at(sys._getframe(1)) if recorder.on_thread() else None
        return self._core.journal.stack_number(site)

    def _enter_backward(self, args: Arguments, kwargs: Keywords) -> Any:
        """DDP waits for its all-reduces in a final callback of the pass. Ours is queued first."""
        with internals.without_function_modes():
            return self._hook_root(args[0]) if kwargs.get("accumulate_grad") else None

    def _leave_backward(self, state: tuple[Any, Callable[[], None]], _: object) -> None:
        hook, give_back_room = state
        hook.remove()
        give_back_room()
        wait = self._gradients
        self._forget_backward()
        if wait is not None:
            self._end_on_host(wait, None)

    def _forget_backward(self) -> None:
        self._in_backward, self._gradients = False, None

    def _hook_root(self, outputs: Any) -> Any:
        recorder = self._recorder
        if self._in_backward or recorder.is_off or not recorder.on_thread() or not outputs:
            return None
        if internals.is_autograd_compiled():  # It would compile our hook.
            return None
        node = outputs[0].grad_fn if type(outputs[0]) is torch.Tensor else None
        if node is None:
            return None
        self._in_backward = True
        hook = node.register_prehook(self._queue_callback)
        return hook, make_room(0 if self._clock is None else HOOK_ALLOCATIONS)

    def _queue_callback(self, _: object) -> None:
        callback = self._observer.around(self._note_gradients_done)(_do_nothing)
        internals.queue_final_callback(callback)

    def _note_gradients_done(self, *_: object) -> None:
        self._gradients = self._begin(GRADIENTS)


def _as_method(name: str, make_wrapper: MakeWrapper) -> MakeWrapper:
    """pybind11 would take our wrapper for an override, and call it again without end.

    It does not where the calling function has the method's name and the same first argument.
    """

    def wrap(original: Any) -> Any:
        def method(owner: Any, *args: Any, **kwargs: Any) -> Any:
            return original(owner, *args, **kwargs)

        method.__code__ = method.__code__.replace(co_name=name)
        for announce in on_new_code:
            announce(method.__code__)
        return make_wrapper(method)

    return wrap


def _do_nothing() -> None:
    pass


INSTRUMENT = CollectiveWatch
