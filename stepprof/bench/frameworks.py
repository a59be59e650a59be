"""Find an interpreter for each framework."""

import contextlib
import importlib.util
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from stepprof.bench.process import Worker, WorkerError
from stepprof.errors import StepprofError

NAMES = {"torch": "PyTorch", "oneflow": "OneFlow"}


@dataclass(frozen=True)
class Framework:
    name: str
    python: str
    version: str
    gpus: int
    gpu_name: str | None


def find_frameworks(
    wanted: Sequence[str], python_options: Sequence[str]
) -> tuple[list[Framework], list[str]]:
    """Those that import, and a note on each that does not. An option is FRAMEWORK=PATH."""
    chosen = {name: os.getenv(f"STEPPROF_{name.upper()}_PYTHON") for name in NAMES}
    for option in python_options:
        name, _, path = option.partition("=")
        if name not in NAMES or not path:
            raise StepprofError(f"--python {option}: write torch=PATH or oneflow=PATH")
        chosen[name] = path
    pythons = {name: _find_python(name, chosen[name]) for name in NAMES if name in wanted}

    found, notes = [], []
    for name, python in pythons.items():
        reason = "it is not installed here"
        if python is not None:
            try:
                with contextlib.closing(Worker(name, python)) as worker:
                    found.append(Framework(name, python, **worker.start()))
                continue
            except WorkerError as error:
                reason = f"{error}, in {python}"
        notes.append(
            f"{NAMES[name]} is not available: {reason}. "
            f"Name an interpreter that has it with --python {name}=PATH."
        )
    if not found:
        raise StepprofError(" ".join(notes))
    return found, notes


def _find_python(name: str, chosen: str | None) -> str | None:
    if chosen:
        path = os.path.expanduser(chosen)
        python = shutil.which(path) or shutil.which(os.path.join(path, "bin", "python"))
        if python is None:
            raise StepprofError(
                f"{chosen} is not an interpreter: correct --python {name}=PATH "
                f"or STEPPROF_{name.upper()}_PYTHON"
            )
        return os.path.abspath(python)  # not resolved: a virtual environment's python is a link
    if importlib.util.find_spec(name):
        return sys.executable
    folders = (Path(sys.prefix).parent, Path.cwd())
    candidates = (folder / f".venv-{name}" / "bin" / "python" for folder in folders)
    return next((str(python) for python in candidates if python.exists()), None)
