"""`stepprof attach`."""

import argparse
import os
import signal
import sys
import time

from stepprof.capture.options import Options, parse_count
from stepprof.errors import NoStepsError, StepprofError
from stepprof.recording.folders import DEFAULT_OUT, create_run_folder
from stepprof.stderr import say

NO_STEP_S = 15.0
SAME_SIGNAL_S = 0.5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", type=int, metavar="PID", help="the training process, or the launcher of its ranks")
    add("--steps", type=parse_count, metavar="N", help="record N steps (until Ctrl-C)")
    add("-o", "--out", default=DEFAULT_OUT, metavar="DIR", help="keep runs here (%(default)s)")
    add("--no-trace", action="store_const", const=(), dest="trace_steps", help="trace no ops")
    add("-q", "--quiet", action="store_true", help="record without printing the report")


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise StepprofError("attaching needs Linux: start the job with `stepprof run`")
    folder = _Attacher(args).record()
    if not args.quiet:
        from stepprof.api.sources import analyze

        try:
            report = analyze(folder)
        except NoStepsError:
            raise StepprofError(
                f"process {args.pid} finished no whole step meanwhile: record for longer, or "
                "start the job with `stepprof run --step-on NAME`"
            ) from None
        print()
        report.print(sys.stdout)
    return 0


class _Attacher:
    def __init__(self, args: argparse.Namespace) -> None:
        from stepprof.cli.attaching.job import Job

        self._args = args
        self._job = Job(args.pid, self._request)
        self._folder: str | None = None
        self._is_interrupted, self._interrupted_at = False, 0.0

    def record(self) -> str:
        """Returns the run's folder."""
        from stepprof.cli.attaching.targets import Refusal, check_owner

        check_owner(self._args.pid)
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
            raise (job.refusals or [Refusal(self._args.pid, "it has ended")])[-1]
        for refusal in job.refusals if not job.has_all_ranks() else ():
            say(f"stepprof: {refusal}")
        if all(each.has_let_go for each in job.recorded):
            print("Detached. Every patch is removed.", flush=True)
        return self._folder

    def _follow(self) -> None:
        job, steps = self._job, self._args.steps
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
        """`timeout` sends its one signal twice: to us, and then to our group."""
        if not self._is_interrupted:
            self._is_interrupted, self._interrupted_at = True, time.monotonic()
        elif time.monotonic() - self._interrupted_at > SAME_SIGNAL_S:
            os._exit(130)  # The job lets go by itself, and Python might drop an exception.

    def _request(self) -> tuple[str, int | None]:
        """The folder is made only now, or a failed try would pass for the newest run."""
        out = os.path.abspath(self._args.out)
        try:
            self._folder = self._folder or create_run_folder(out)
        except OSError as error:
            reason = f"cannot write to {self._args.out}: {error.strerror}"
            raise StepprofError(f"{reason}: choose another folder with -o") from error
        options = Options(out, self._folder, trace_steps=self._args.trace_steps)
        return options.encode(), self._args.steps
