"""Decides whether a fork can stand in for a new process, and what the fork should have imported."""

import os
import re
import sys
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[2]
STEPPROF = ("stepprof.api.sources", "stepprof.cli.run", "stepprof.render.terminal")
# Any optimizer imports Dynamo, which takes as long as the rest of PyTorch.
TORCH = (*STEPPROF, "torch", "torch._dynamo")
# Only these variables may differ from the server's. Another might be read as a library loads.
_READ_LATER = re.compile(
    r"(STEPPROF|PYTEST|MASTER|GLOO|SLURM|DVC)_\w+|PYTHONPATH|TORCHINDUCTOR_CACHE_DIR"
)
_USUAL_PATHS = [ROOT, ROOT / "tests/programs", ROOT / "stepprof/capture/bootstrap"]


def imports_for(command, folder):
    """The modules that are worth having imported, or None if the command must start afresh."""
    python, first, *_ = [*command, ""]
    if python != sys.executable or not (first == "-m" or first.endswith(".py")):
        return None
    is_stepprof = command[1:3] == ["-m", "stepprof"]
    if is_stepprof and command[3:4] != ["run"]:
        return STEPPROF
    text = "\n".join(_text_of(word, folder) for word in command[1:])
    if re.search(r"\b(torch|lightning|transformers)\b", text) and find_spec("torch"):
        return TORCH
    return STEPPROF if is_stepprof else None


def is_same_start_up(environment, server_environment):
    """Whether Python and the libraries would start in one environment as they did in the other."""
    changed = {name for name, _ in environment.items() ^ server_environment.items()}
    paths = filter(None, environment.get("PYTHONPATH", "").split(os.pathsep))
    return all(map(_READ_LATER.fullmatch, changed)) and all(Path(p) in _USUAL_PATHS for p in paths)


def _text_of(word, folder):
    """The source of the script or module that a word names, with the helpers that it imports."""
    script = Path(folder, word if word.endswith(".py") else _file_of(word))
    if not os.path.isfile(script):
        return "" if os.path.isabs(word) else word
    text = script.read_text(errors="replace")
    imports = re.findall(r"(?:from|import) ([\w., ]+)", text)
    files = map(_file_of, re.findall(r"[\w.]+", " ".join(imports)))
    helpers = [each / file for file in files for each in (script.parent, *_USUAL_PATHS)]
    return "\n".join([text, *(each.read_text() for each in helpers if os.path.isfile(each))])


def _file_of(module):
    return module.replace(".", "/") + ".py"
