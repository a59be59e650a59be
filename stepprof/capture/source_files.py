"""Which of the running program's files the user wrote, and what the user calls them."""

import os
import re
import sys

from stepprof.recording.frames import is_library_file

_RUNNERS = ("torch", "oneflow", "pytest", "unittest", "ipykernel", "IPython", "coverage")
_TYPED_IN = re.compile(r"<(stdin|console|python-input|ipython-input|ipython console)")
_NUMBERED_CELL = re.compile(r"<ipython-input-(\d+)-")


def is_users_file(file: str) -> bool:
    """A name in angle brackets is code that was generated, unless it was typed at a prompt."""
    if file == "<string>":
        return sys.argv[:1] == ["-c"] and "--multiprocessing-fork" not in sys.orig_argv
    if file.startswith("<"):
        return _TYPED_IN.match(file) is not None
    return not is_library_file(file) or file.startswith(_main_package_folders())


def notebook_cell(file: str) -> str | None:
    """`In[3]`, in place of the temporary name under which IPython compiled that cell."""
    if numbered := _NUMBERED_CELL.match(file):
        return f"In[{numbered[1]}]"
    module = sys.modules.get("IPython.core.interactiveshell")
    shell = getattr(getattr(module, "InteractiveShell", None), "_instance", None)
    number = getattr(getattr(shell, "compile", None), "_filename_map", {}).get(file)
    return None if number is None else f"In[{number}]"


def _main_package_folders() -> tuple[str, ...]:
    """A package run with `-m` is the user's own code even when it is installed."""
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    package = spec.name.partition(".")[0] if spec is not None else ""
    if package in _RUNNERS:
        return ()
    return tuple(folder + os.sep for folder in getattr(sys.modules.get(package), "__path__", ()))
