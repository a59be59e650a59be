"""Turns the program that the user named into a command and an environment that record it."""

import os
import sys

from stepprof.capture import bootstrap
from stepprof.capture.options import OPTIONS_VARIABLE, Options
from stepprof.errors import StepprofError


def recording_environment(options: Options) -> dict[str, str]:
    """Every Python that starts with these variables loads capture through `sitecustomize`."""
    paths = [os.path.dirname(bootstrap.__file__), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, OPTIONS_VARIABLE: options.encode(), "PYTHONPATH": os.pathsep.join(paths)}


def find_command(module: list[str] | None, program: list[str]) -> list[str]:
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
