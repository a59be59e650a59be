"""`stepprof attach`."""

import argparse
import sys

from stepprof.capture.options import parse_count
from stepprof.errors import NoStepsError, StepprofError
from stepprof.recording.folders import DEFAULT_OUT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pid", type=int, metavar="PID", help="the training process, or the launcher of its ranks")
    add("--steps", type=parse_count, metavar="N", help="record N steps (until Ctrl-C)")
    add("-o", "--out", default=DEFAULT_OUT, metavar="DIR", help="keep runs here (%(default)s)")
    add("--no-trace", action="store_const", const=(), dest="trace_steps", help="trace no ops")
    add("--full", action="store_true", help="print every finding, table and note")
    add("-q", "--quiet", action="store_true", help="record without printing the report")


def run(args: argparse.Namespace) -> int:
    if sys.platform != "linux":
        raise StepprofError("attaching needs Linux: start the job with `stepprof run`")
    from stepprof.launcher.attaching.attacher import Attacher

    folder = Attacher(args.pid, args.out, args.steps, args.trace_steps).record()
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
        report.print(sys.stdout, full=args.full)
    return 0
