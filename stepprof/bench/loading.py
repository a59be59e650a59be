"""Run the user's Python files, and put their errors into one line. Workers import this too."""

import importlib.util
import re
import sys
from functools import cache
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import ModuleType

_MODULE_NAME = "__stepprof_bench__"


@cache
def load_file(path: Path) -> ModuleType:
    """The file can import its neighbours, its own package, and what is in the working folder."""
    path = path.resolve()
    root = next((folder for folder in path.parents if not (folder / "__init__.py").exists()), "/")
    sys.path.insert(0, str(root))
    sys.path += [str(path.parent), str(Path.cwd())]
    name = f"{_MODULE_NAME}{path.stem}"
    if root != path.parent:  # its real name makes relative imports work
        name = ".".join(path.relative_to(root).with_suffix("").parts)
    loader = SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_loader(name, loader)
    assert spec is not None
    sys.modules[name] = loaded = importlib.util.module_from_spec(spec)
    loader.exec_module(loaded)
    return loaded


def clean_lines(text: str) -> list[str]:
    """The lines that say something, without their colours."""
    return [line.strip() for line in re.sub(r"\x1b\[[\d;]*m", "", text).split("\n") if line.strip()]


def describe_error(error: BaseException) -> str:
    return ": ".join([type(error).__name__, *clean_lines(str(error))[:1]])
