"""The job's side of `stepprof attach`. It records for as long as the attacher stays connected."""

import sys
import threading
import time
from bisect import bisect_right
from collections import deque
from types import ModuleType
from typing import Any, NamedTuple

from stepprof.capture import collector_pause, launch
from stepprof.capture.control.link import Link
from stepprof.capture.control.step_limit import has_real_steps
from stepprof.capture.hidden_thread import HiddenThread
from stepprof.capture.options import Options
from stepprof.capture.ownership import ignoring
from stepprof.capture.session import Session, active_session
from stepprof.version import __version__

POLL_S = 0.1
STEP_END_WAIT_S = 2.0
MAX_POSITIONS = 1 << 16
PATCHED_PACKAGES = (
    "torch",
    "torchdata",
    "oneflow",
    "lightning",
    "pytorch_lightning",
    "transformers",
)


class Position(NamedTuple):
    """Where a step starts, in two measures that the ranks of one machine share."""

    clock: float
    collectives: int


def serve(socket: Any, thresholds: tuple[int, ...]) -> None:
    """Returns when the job is as it was before. `thresholds` are the collector's from then."""
    collector_pause.take_over(threading.get_ident(), thresholds)
    try:
        link = Link(socket)
        thread = HiddenThread(lambda: _serve(link))
        thread.start()
        thread.join(timeout=-1)
        with ignoring(EOFError):
            link.check_descriptor()  # The caller is about to close the socket.
    finally:
        collector_pause.end(threading.get_ident())


def _serve(link: Link) -> None:
    try:
        running = active_session()
        if running is not None:
            where = f": follow it with `stepprof watch {running.folder}`" if running.folder else ""
            link.send("refused", f"stepprof is recording it already{where}")
        elif _is_loader_worker():
            link.send("refused", "it is a loader's worker: give the id of its parent")
        else:
            link.send("hello", __version__)
            _record(link)
    except (OSError, EOFError):
        pass  # The attacher has gone.
    except Exception as error:
        with ignoring(OSError, EOFError):
            link.send("refused", f"stepprof failed in it ({error!r})")


def _record(link: Link) -> None:
    while not (messages := link.receive(POLL_S)):
        pass
    _, options, count = messages[0]
    while _is_importing_framework():  # Half a module cannot be patched.
        link.receive(POLL_S)
    session = Session(Options.decode(options), is_attached=True)
    try:
        _Attachment(session, link, count).run()
    finally:
        session.recorder.turn_off()  # The meters must not be read from this thread.
        session.stop()
    link.send("stopped")


class _Attachment:
    def __init__(self, session: Session, link: Link, count: int | None) -> None:
        self._session, self._link, self._count = session, link, count
        self._recorder = session.recorder
        # For each whole step until the first is chosen, also the start of the step before it.
        self._positions: deque[tuple[Position, float]] = deque(maxlen=MAX_POSITIONS)
        self._anchor: tuple[str, float] | None = None
        self._after: float | None = None  # The steps that count start after this time.
        self._first = 0  # The live index of the first of those.
        self._is_leaving = self._has_reported = False
        self._world_size = 1

    def run(self) -> None:
        recorder = self._recorder
        recorder.thread = threading.main_thread().ident or 0  # The first pass may correct it.
        recorder.on_step = self._at_step_start
        self._session.start()
        adapters = list(recorder.adapters.values())
        ranks = next(filter(None, (each.ranks() for each in adapters)), None)
        rank, self._world_size = ranks or launch.ranks_from_environment()
        has_optimizer = any(each.has_optimizer() for each in adapters)
        try:
            self._link.send("recording", rank, self._world_size, has_optimizer)
            while not recorder.off:
                self._exchange()
        except (OSError, EOFError):
            pass
        self._is_leaving = True
        deadline = time.monotonic() + STEP_END_WAIT_S
        while not recorder.off and time.monotonic() < deadline:
            collector_pause.rest(time.sleep, POLL_S / 10)
        with self._session.stopping:  # The training thread may still be ending the last step.
            if self._after is None and self._positions:
                self._begin_after(self._positions[0][1])

    def _exchange(self) -> None:
        for _, measure, value in self._link.receive(POLL_S):
            self._anchor = measure, value
        if not self._has_reported and len(self._positions) >= min(self._world_size, 2):
            self._has_reported = True
            first_two = [self._positions[at][0] for at in (0, min(self._world_size, 2) - 1)]
            self._link.send("steps", *first_two)
            if self._world_size == 1:
                self._anchor = "clock", first_two[0].clock
        if self._anchor is not None and self._after is None:
            measure, value = self._anchor
            for position, previous_start in self._positions.copy():
                if getattr(position, measure) >= value:
                    self._begin_after(previous_start)
                    break

    def _begin_after(self, previous_start: float) -> None:
        self._recorder.journal.writer.note("after", previous_start)
        self._after = previous_start

    def _at_step_start(self, at: float) -> None:
        """The step that was running when we came is only partly seen, and never counts."""
        recorder, starts = self._recorder, self._recorder.finder.starts
        until = at if self._is_leaving or recorder.off else None
        if len(starts.times) > 1 and has_real_steps(recorder):
            if self._after is None:
                self._positions.append((Position(at, _count_collectives()), starts.times[-2]))
            elif self._count is not None:
                if not starts.forgotten or starts.times[0] <= self._after:
                    self._first = starts.forgotten + bisect_right(starts.times, self._after)
                if self._first + self._count <= recorder.steps.index:
                    until = starts.times[max(self._first + self._count - starts.forgotten, 0)]
        if until is not None:
            self._session.end_steps(until)


def _is_patched(module: str) -> bool:
    return module.partition(".")[0] in PATCHED_PACKAGES


def _is_importing_framework() -> bool:
    modules = (m for name, m in sys.modules.copy().items() if _is_patched(name))
    specs = (vars(each).get("__spec__") for each in modules if type(each) is ModuleType)
    return any(getattr(spec, "_initializing", False) for spec in specs)


def _count_collectives() -> int:
    """Every rank has made the same number of them at the same point of its program."""
    distributed = sys.modules.get("torch.distributed")
    with ignoring(Exception):
        if distributed is not None and distributed.is_initialized():
            return int(distributed.group.WORLD._get_sequence_number_for_group())
    return 0


def _is_loader_worker() -> bool:
    workers = (sys.modules.get(f"{name}.utils.data._utils.worker") for name in ("torch", "oneflow"))
    return any(getattr(each, "_worker_info", None) is not None for each in workers)
