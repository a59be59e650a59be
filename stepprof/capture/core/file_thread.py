"""The thread that opens and writes the recording, so that a disk that hangs stops nothing else."""

from _thread import allocate_lock
from collections import deque
from collections.abc import Callable
from time import perf_counter
from typing import Any, NamedTuple

from stepprof.capture.core.journal import Journal
from stepprof.capture.core.threads import collector_pause
from stepprof.capture.core.threads.hidden_thread import HiddenThread
from stepprof.capture.patching.ownership import ignoring

PAUSE_S = 0.0002  # With any less, this thread has the GIL again before another has woken.
# The training thread gives this one so long to get a core, and so long for its write.
LONGEST_WAKING_S, LONGEST_WRITE_S = 0.1, 0.02
SLOW_WRITE_S, SLOW_WRITES_TOLERATED, FORGIVEN_AFTER_S = 0.001, 3, 60.0
MAX_UNWRITTEN_SPANS = 1 << 20


class _Request(NamedTuple):
    time: float
    done: Any  # It is a lock, which is released once the file has everything up to `time`.


class FileThread:
    def __init__(self, journal: Journal, on_error: Callable[[Exception], None]) -> None:
        self._journal, self._on_error = journal, on_error
        self._thread = HiddenThread(self._run)
        self._file: tuple[str, dict[str, Any]] | None = None  # Its path and its header.
        self._for_steps: deque[_Request] = deque()  # These need only what is ready.
        self._for_all: deque[_Request] = deque()  # These need the stacks named too.
        self._bell = allocate_lock()  # Releasing it wakes the thread.
        self._bell.acquire()
        self._working_since: float | None = None
        self._slow_writes, self._last_slow_write = 0, 0.0
        self.has_opened = self._is_running = self._is_closing = False

    def start(self, path: str, header: dict[str, Any]) -> str:
        """Returns the file's path, which is the first one if an interruption made us try again."""
        self._file = self._file or (path, header)
        if not self._thread.has_started:
            self._is_running = True
            self._thread.start()
        return self._file[0]

    def write_soon(self) -> None:
        """For the sampler, which does not wait."""
        if len(self._journal.queue_of("spans")) > MAX_UNWRITTEN_SPANS:
            raise TimeoutError("the recording's disk does not answer")
        if not self._for_all:
            self._request(self._for_all)

    def write_last_step(self) -> None:
        """For the training thread, which lends this one the GIL while the disk proves quick.

        Otherwise, if the next call kept the GIL until the process was killed, the step was lost.
        """
        if not self._is_running or (self._for_steps and self._is_stuck()):
            return
        request = self._request(self._for_steps)
        if request.time - self._last_slow_write > FORGIVEN_AFTER_S:
            self._slow_writes = 0
        if self._slow_writes >= SLOW_WRITES_TOLERATED:
            return
        is_done = False
        while not (is_done or self._is_stuck() or perf_counter() - request.time > LONGEST_WAKING_S):
            is_done = request.done.acquire(timeout=LONGEST_WRITE_S / 2)
        if not is_done or self._journal.writer.last_write_s > SLOW_WRITE_S:
            self._slow_writes, self._last_slow_write = self._slow_writes + 1, request.time

    def write_all(self, timeout: float) -> bool:
        """For whoever is about to read the file. False if the disk took too long."""
        request = self._request(self._for_all)
        return not self._is_running or collector_pause.rest(request.done.acquire, True, timeout)

    def close(self, timeout: float) -> bool:
        """Write the rest, and end. False if the disk took too long."""
        self._request(self._for_all)
        self._is_closing = True
        self._ring()
        return self._thread.join(timeout)

    def _request(self, queue: deque[_Request]) -> _Request:
        request = _Request(perf_counter(), allocate_lock())
        request.done.acquire()
        queue.append(request)
        self._ring()
        return request

    def _ring(self) -> None:
        with ignoring(RuntimeError):  # It has been rung already.
            self._bell.release()

    def _is_stuck(self) -> bool:
        since = self._working_since
        return since is not None and perf_counter() - since > LONGEST_WRITE_S

    def _run(self) -> None:
        assert self._file is not None
        try:
            self._working_since = perf_counter()
            self._journal.writer.open(*self._file)
            self.has_opened = True
            while not self._is_closing or self._for_all:
                if not self._for_all and not self._for_steps:
                    self._rest(-1)
                _serve(self._for_steps, self._journal.write_ready)
                _serve(self._for_all, lambda until: self._journal.flush(until, self._pause))
        except Exception as error:
            self._is_running = False
            self._on_error(error)
        finally:
            self._is_running = False
            self._journal.writer.close()
            for queue in (self._for_steps, self._for_all):
                _serve(queue, lambda _: None)

    def _pause(self) -> None:
        """Naming stacks takes a while, and a step that ends meanwhile must not wait for it."""
        self._rest(PAUSE_S)
        _serve(self._for_steps, self._journal.write_ready)

    def _rest(self, seconds: float) -> None:
        self._working_since = None
        collector_pause.rest(self._bell.acquire, True, seconds)
        self._working_since = perf_counter()


def _serve(queue: deque[_Request], write_until: Callable[[float], None]) -> None:
    count = len(queue)
    if count:
        write_until(queue[count - 1].time)
    for _ in range(count):
        queue.popleft().done.release()
