"""`stepprof watch`."""

import argparse
import math
import sys
from pathlib import Path

from stepprof.errors import StepprofError
from stepprof.recording.folders import DEFAULT_OUT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folder", nargs="?", default=DEFAULT_OUT, metavar="DIR", help="run's -o (%(default)s)")
    add("--once", action="store_true", help="print the view once and exit")
    add("--interval", type=float, default=1.0, metavar="SECONDS", help="between updates (1)")


def run(args: argparse.Namespace) -> int:
    from stepprof.api.sources import analyze
    from stepprof.render import live

    if not 0 < args.interval < math.inf:
        raise StepprofError(f"--interval must be a positive number of seconds, not {args.interval}")
    if args.once:
        live.print_once(Path(args.folder), sys.stdout)
    else:
        analyze(live.watch(Path(args.folder), args.interval, sys.stdout)).print(sys.stdout)
    return 0
