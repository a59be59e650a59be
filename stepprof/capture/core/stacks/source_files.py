"""Which of the running program's files the user wrote, and what the user calls them."""

import contextlib
import functools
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
    is_library = is_library_file(file) or _is_installed(file)
    return not is_library or file.startswith(_main_package_folders())


def _is_installed(file: str) -> bool:
    """`pip --target`, Bazel and pex put packages in folders of any name, beside their metadata."""
    for folder in list(sys.path):
        if isinstance(folder, str) and folder and file.startswith(os.path.join(folder, "")):
            top = file[len(folder) :].lstrip(os.sep).partition(os.sep)[0]
            if top.removesuffix(".py").lower() in _installed_names(folder):
                return True
    return False


@functools.cache
def _installed_names(folder: str) -> set[str]:
    """Each distribution's RECORD would tell exactly, but PyTorch's alone is over a megabyte."""
    names: set[str] = set()
    with contextlib.suppress(OSError):
        for each in os.listdir(folder):
            if each.endswith(".dist-info"):
                names.add(each.partition("-")[0].lower())
                listing = os.path.join(folder, each, "top_level.txt")
                with contextlib.suppress(OSError), open(listing, errors="replace") as lines:
                    names.update(lines.read().lower().split())
    return names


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
