"""Records a running job until it has made its steps or the user interrupts."""

import os
import signal
import time

from stepprof.capture.options import Options
from stepprof.errors import StepprofError
from stepprof.launcher.attaching.job import Job
from stepprof.launcher.attaching.targets import Refusal, check_owner
from stepprof.recording.folders import create_run_folder
from stepprof.stderr import say

NO_STEP_S = 15.0
SAME_SIGNAL_S = 0.5


class Attacher:
    def __init__(
        self, pid: int, out: str, steps: int | None, trace_steps: tuple[int, ...] | None
    ) -> None:
        self._pid, self._out, self._steps, self._trace_steps = pid, out, steps, trace_steps
        self._job = Job(pid, self._request)
        self._folder: str | None = None
        self._is_interrupted, self._interrupted_at = False, 0.0

    def record(self) -> str:
        """Returns the run's folder."""
        check_owner(self._pid)
        job = self._job
        handlers = {n: signal.signal(n, self._interrupt) for n in (signal.SIGINT, signal.SIGTERM)}
        try:
            self._follow()
        finally:
            job.let_go()
            for number, handler in handlers.items():
                signal.signal(number, handler)
        if self._folder is None or not job.recorded:
            if self._is_interrupted:
                raise KeyboardInterrupt
            raise (job.refusals or [Refusal(self._pid, "it has ended")])[-1]
        for refusal in job.refusals if not job.has_all_ranks() else ():
            say(f"stepprof: {refusal}")
        if all(each.has_let_go for each in job.recorded):
            print("Detached. Every patch is removed.", flush=True)
        return self._folder

    def _follow(self) -> None:
        job, steps = self._job, self._steps
        recording_since, has_hinted = None, False
        while not self._is_interrupted and job.advance():
            if job.recorded and recording_since is None:
                recording_since = time.monotonic()
                how_long = "until Ctrl-C" if steps is None else f"for {steps:,} steps"
                print(f"Recording {how_long} into {self._folder}", flush=True)
            is_long = recording_since and time.monotonic() - recording_since > NO_STEP_S
            if is_long and not (job.stepping or has_hinted):
                has_hinted = True
                print("No training step has begun yet. Ctrl-C ends the wait.", flush=True)

    def _interrupt(self, *_: object) -> None:
        """A second signal ends us, unless it comes at once: `timeout` sends its signal twice."""
        if not self._is_interrupted:
            self._is_interrupted, self._interrupted_at = True, time.monotonic()
        elif time.monotonic() - self._interrupted_at > SAME_SIGNAL_S:
            os._exit(130)  # The job lets go by itself, and Python might drop an exception.

    def _request(self) -> tuple[str, int | None]:
        """Makes the folder once a job answers, so that a failed try leaves no empty run."""
        out = os.path.abspath(self._out)
        try:
            self._folder = self._folder or create_run_folder(out)
        except OSError as error:
            reason = f"cannot write to {self._out}: {error.strerror}"
            raise StepprofError(f"{reason}: choose another folder with -o") from error
        options = Options(out, self._folder, trace_steps=self._trace_steps)
        return options.encode(), self._steps
