"""What stepprof, TraceML, torch.profiler and py-spy each find in programs with a planted fault.

    python benchmarks/peers_diagnosis.py [PROGRAM...]

It prints a Markdown table and its scoring rules, and keeps each tool's output in
build/peers-output. Its first run installs the peers from PyPI into build/peers.
"""

import argparse
import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from peers import scoring
from peers.environment import BUILD, enter_profilers_environment
from peers.faults import FAULTS, PROGRAMS, Fault
from peers.traceml_service import aggregator

OUTPUT = BUILD / "peers-output"
SCORERS = {
    "stepprof": scoring.score_stepprof,
    "TraceML": scoring.score_traceml,
    "torch.profiler": scoring.score_torch_profiler,
    "py-spy": scoring.score_py_spy,
}


def record(tool: str, program: str, folder: Path) -> None:
    def run(*command: str | Path, **variables: str) -> None:
        with (folder / "output.txt").open("w") as log:
            status = subprocess.call(
                command, cwd=folder, env=os.environ | variables, stdout=log, stderr=log
            )
        if status:
            sys.exit(f"{tool} failed on {program}: see {log.name}")

    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    python = sys.executable
    if tool == "stepprof":
        run(python, "-m", "stepprof", "run", "-o", folder, PROGRAMS, program, "plain")
    elif tool == "TraceML":
        with aggregator(folder) as variables:
            run(python, PROGRAMS, program, "traceml", **variables)
    elif tool == "torch.profiler":
        run(python, PROGRAMS, program, "torch.profiler")
    else:
        py_spy = Path(python).with_name("py-spy")
        options = ["--idle", "--threads", "--format", "speedscope", "-o", "speedscope.json"]
        run(py_spy, "record", *options, "--", python, PROGRAMS, program, "plain")


def format_cell(score: scoring.Score | str, fault: Fault | None) -> str:
    if isinstance(score, str):
        return score
    period, *rest = score
    return " / ".join([period if fault and fault.period else "n/a", *rest])


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def main() -> None:
    faults: dict[str, Fault | None] = {fault.name: fault for fault in FAULTS} | {"healthy": None}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("programs", nargs="*", metavar="PROGRAM", help=", ".join(faults))
    parser.add_argument("--rescore", action="store_true", help="score the kept output again")
    args = parser.parse_args()
    if unknown := set(args.programs) - set(faults):
        parser.error(f"no such program: {', '.join(sorted(unknown))}")
    enter_profilers_environment()
    print_row("Period / cause / line", *SCORERS)
    print_row(*["---"] * (len(SCORERS) + 1))
    for name in args.programs or faults:
        fault, cells = faults[name], []
        for tool, score in SCORERS.items():
            folder = OUTPUT / name / tool
            if not args.rescore:
                record(tool, name, folder)
            cells.append(format_cell(score(folder, fault), fault))
        print_row(fault.title if fault else "Healthy", *cells)
    print(f"\n{scoring.RULES}\n")
    packages = ("stepprof", "traceml-ai", "torch", "py-spy")
    print(", ".join(f"{package} {version(package)}" for package in packages))


if __name__ == "__main__":
    main()
