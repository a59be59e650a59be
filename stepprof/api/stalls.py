"""Tells the training program of its own stalls, soon after each.

A second process reads the recording and diagnoses it. In this one, that would take the GIL from
training, and load NumPy and SciPy beside the program's own.
"""

import json
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any, NamedTuple

from stepprof.capture.core.threads import collector_pause
from stepprof.capture.core.threads.hidden_thread import HiddenThread
from stepprof.capture.options import OPTIONS_VARIABLE
from stepprof.capture.patching.ownership import PACKAGE_FOLDER
from stepprof.capture.session import Session
from stepprof.recording.descriptors import HeldDescriptor
from stepprof.recording.frames import Frame
from stepprof.stderr import say

POLL_S = 0.25
CLOSING_S = 30.0
ANSWER_MARK = "stepprof-news:"
_FOLLOWER = """
import sys
sys.path[:] = sys.argv[1:]
from stepprof.capture.patching.standard_imports import StandardImports
with StandardImports():
    from stepprof.api.follower import serve
    serve()
"""


class Stall(NamedTuple):
    """One cause's part of a slow step. A step that evaluates and then saves makes two."""

    step: int  # It is numbered as in the report.
    seconds: float  # What this cause added to a normal step's time.
    cause: str
    site: Frame | None  # It has `file`, `line` and `function`.


OnStall = Callable[[Stall], object]


class Listeners(NamedTuple):
    on_stall: OnStall | None = None
    # After every so many steps, it is given the last one's number and their mean time and phases.
    on_means: Callable[[int, float, dict[str, float]], object] | None = None
    every: int = 0


class StallFeed:
    def __init__(self, session: Session, listeners: Listeners) -> None:
        self._session, self._listeners = session, listeners
        self._since, self._pid = time.perf_counter(), os.getpid()
        self._closing, self._is_abandoned = threading.Lock(), False  # `close` releases the lock.
        self._closing.acquire()
        self._has_warned = False
        self._thread = HiddenThread(self._run)
        self._follower: subprocess.Popen[bytes] | None = None
        try:
            self._follower, self._requests, self._answers = _start_follower()
        except OSError as error:
            say(f"stepprof: stalls will not be reported, training goes on ({error})")
        else:
            self._thread.start()

    def close(self) -> None:
        """Returns once the stalls of the last steps have been passed on."""
        follower = self._follower
        if follower is None or os.getpid() != self._pid:
            return
        try:
            self._session.flush()
            self._closing.release()
            self._thread.join(CLOSING_S)
        finally:
            self._is_abandoned = True
            follower.kill()
            follower.wait()

    def _run(self) -> None:
        """The follower answers each request with its news, and says when to ask again."""
        pause_s, is_last = POLL_S, False
        try:
            with closing(self._requests), closing(self._answers):
                while not is_last:
                    is_last = collector_pause.rest(self._closing.acquire, True, pause_s)
                    file = self._session.file
                    if file is None or not self._session.is_readable:
                        continue
                    request = [file, self._since, self._listeners.every, is_last]
                    os.write(self._requests.descriptor(), json.dumps(request).encode() + b"\n")
                    pause_s, news = _read_answer(self._answers)
                    for kind, *values in news:
                        with self._thread.as_an_ordinary_thread():
                            self._pass_on(kind, values)
        except (OSError, EOFError, ValueError) as error:
            if not self._is_abandoned:
                say(f"stepprof: stalls are no longer reported, training goes on ({error})")

    def _pass_on(self, kind: str, values: list[Any]) -> None:
        on_stall, on_means, _ = self._listeners
        try:
            if kind == "stall" and on_stall is not None:
                step, seconds, cause, site = values
                on_stall(Stall(step, seconds, cause, site and Frame(*site)))
            elif kind == "means" and on_means is not None:
                on_means(*values)
        except BaseException as error:
            if not self._has_warned:
                self._has_warned = True
                say(f"stepprof: on_stall raised {error!r}; training and the calls go on")


def _read_answer(answers: HeldDescriptor) -> Any:
    """A `sitecustomize` may print too, so the answer has a mark in front."""
    output = b""
    while more := collector_pause.rest(os.read, answers.descriptor(), 1 << 16):
        output += more
        answer, is_whole, _ = output.partition(ANSWER_MARK.encode())[2].partition(b"\n")
        if is_whole:
            return json.loads(answer)
    raise EOFError("the process that diagnoses them has ended")


def _start_follower() -> "tuple[subprocess.Popen[bytes], HeldDescriptor, HeldDescriptor]":
    """It has a session of its own, so that signals to the whole job pass it by."""
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment.pop(OPTIONS_VARIABLE, None)
    paths = [*map(str, sys.path), os.path.join(PACKAGE_FOLDER, os.pardir)]
    follower = subprocess.Popen(
        [sys.executable, "-c", _FOLLOWER, *paths],
        env=environment,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=None if os.environ.get("STEPPROF_DEBUG") else subprocess.DEVNULL,
        start_new_session=True,
    )
    assert follower.stdin is not None and follower.stdout is not None
    with follower.stdin as requests, follower.stdout as answers:
        to_follower, from_follower = os.dup(requests.fileno()), os.dup(answers.fileno())
    return follower, HeldDescriptor(to_follower), HeldDescriptor(from_follower)
