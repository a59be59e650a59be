"""`stepprof export`."""

import argparse
import gzip
import os
import re
import sys
from collections.abc import Iterable

from stepprof.cli.common import add_reading_arguments, load_source
from stepprof.errors import StepprofError

LARGE_CHARACTERS = 500e6


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="SOURCE", help="a recording, or anything else that report reads")
    add("-o", "--output", default="trace.json", metavar="FILE", help=".json or .json.gz; - prints")
    add("--steps", type=_parse_range, metavar="FIRST-LAST", help="only these steps")
    add("--ranks", type=_parse_range, metavar="FIRST-LAST", help="only these ranks")
    add_reading_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from stepprof.render.perfetto import write_trace

    _check_output(args.output, args.source)
    pieces = write_trace(load_source(args.source, args), args.steps, args.ranks)
    if args.output == "-":
        sys.stdout.writelines(pieces)
        return 0
    written = _write(args.output, pieces)
    print(f"Wrote {args.output}: open it at https://ui.perfetto.dev", file=sys.stderr)
    if written > LARGE_CHARACTERS:
        print("It may be too large for a browser: narrow it with --steps.", file=sys.stderr)
    return 0


def _parse_range(text: str) -> range:
    match = re.fullmatch(r"(\d{1,18})(?:-(\d{1,18}))?", text)
    chosen = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
    if not chosen:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number or a range such as 100-200")
    return chosen


def _check_output(path: str, source: str) -> None:
    if path != "-" and not path.lower().endswith((".json", ".json.gz")):
        raise StepprofError(f"the trace is JSON, so end {path} in .json or .json.gz")
    if os.path.exists(path) and os.path.exists(source) and os.path.samefile(path, source):
        raise StepprofError(f"{path} is the input: choose another name with -o")


def _write(path: str, pieces: Iterable[str]) -> int:
    opener = gzip.open if path.lower().endswith(".gz") else open
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with opener(path, "wt", encoding="ascii") as file:
            return sum(map(file.write, pieces))
    except OSError as error:
        raise StepprofError(f"cannot write {path}: {error.strerror}") from error
