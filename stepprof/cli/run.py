"""`stepprof run`."""

import argparse
import os
import sys

from stepprof.api.closing import print_closing_report
from stepprof.capture import launch
from stepprof.capture.bootstrap.standard_imports import StandardImports
from stepprof.capture.options import OPTIONS_VARIABLE, Options, parse_count, parse_steps
from stepprof.cli.child import exit_like, run_child, run_until_interrupted
from stepprof.errors import StepprofError
from stepprof.recording.folders import CRASHED_MARK, DEFAULT_OUT, NOT_LOADED_MARK, set_mark
from stepprof.stderr import say

BOOTSTRAP = os.path.join(os.path.dirname(launch.__file__), "bootstrap")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [options] (SCRIPT | -m MODULE | -- COMMAND) [ARGS...]"
    add = parser.add_argument
    add("-o", "--out", default=DEFAULT_OUT, metavar="DIR", help="keep runs here (%(default)s)")
    add("--steps", type=parse_count, metavar="N", help="end the program after N steps")
    add("--step-on", metavar="NAME", help="a step is one call of this module class or function")
    add("--trace-steps", type=parse_steps, metavar="STEPS", help="trace ops here, as in 10,20-22")
    add("--no-trace", action="store_const", const=(), dest="trace_steps", help="trace no ops")
    add("--sync-each-step", action="store_true", help="wait for queued work at every phase")
    add("--nvtx-modules", action="store_true", help="add an NVTX range for each module")
    add("--nsys-steps", type=parse_steps, default=(), metavar="STEPS", help="nsys captures these")
    add("-q", "--quiet", action="store_true", help="record without printing the report")
    add("-m", dest="module", nargs=argparse.REMAINDER, help="run a module, as python -m does")
    add("program", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    command = _command(args.module, args.program)
    rank, world_size = launch.ranks_from_environment()
    environment = dict(os.environ)
    folder = None
    try:
        folder = launch.new_run_folder(os.path.abspath(args.out), rank, world_size, command)
    except OSError as error:
        reason = f"cannot write to {args.out}: {error.strerror}"
        if args.steps is not None:  # Without a recording, nothing would end the program.
            raise StepprofError(f"{reason}: choose another folder with -o") from error
        say(f"stepprof: not recording, training goes on ({reason})")
    else:
        set_mark(folder, NOT_LOADED_MARK)
        chosen = {name: value for name, value in vars(args).items() if name in Options._fields}
        options = Options(run_folder=folder, **chosen)
        environment[OPTIONS_VARIABLE] = options.encode()
        paths = [BOOTSTRAP, *filter(None, [os.environ.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(paths)
    if folder is None or args.steps is None:
        status = run_child(command, environment)
    else:
        with StandardImports():
            from stepprof.cli.limited_run import run_some_steps
        status = run_some_steps(command, environment, options)
    if folder is not None and status != 0:
        set_mark(folder, CRASHED_MARK)
    if folder is not None and rank == 0 and not args.quiet:
        run_until_interrupted(lambda: print_closing_report(folder), status)
    return exit_like(status)


def _command(module: list[str] | None, program: list[str]) -> list[str]:
    if module:
        return [sys.executable, "-m", *module, *program]
    is_command = program[:1] == ["--"]
    program = program[is_command:]
    if not program:
        raise StepprofError("nothing to run: give SCRIPT, -m MODULE or -- COMMAND")
    import shutil

    name = program[0]
    if not name.endswith(".py") and (is_command or not os.path.exists(name)):
        if shutil.which(name) is None:
            raise StepprofError(f"cannot run {name}: no such script or command")
        return program
    if not os.path.exists(name):
        raise StepprofError(f"cannot run {name}: no such file")
    return program if _is_executable_script(name) else [sys.executable, *program]


def _is_executable_script(path: str) -> bool:
    """Such as a shell script or a Python interpreter, which Python could not run."""
    if path.endswith(".py") or not os.path.isfile(path) or not os.access(path, os.X_OK):
        return False
    with open(path, "rb") as file:
        first_line = file.readline(200)
    return first_line.startswith(b"\x7fELF") or (
        first_line[:2] == b"#!" and b"python" not in first_line
    )
