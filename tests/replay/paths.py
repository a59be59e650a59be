"""Takes the recording machine's paths out of what is committed."""

import re

from tests.support import ROOT

NEUTRAL = "/env/"
# The rest of a library's path stays, because the analysis tells libraries apart by it.
_INSTALLATION = re.compile(r"(?<![\w.])/(?:[^\s\"'/]+/)*?(?=lib(?:64)?/python3[.\dt]*/)")
_ABSOLUTE = re.compile(r"(?<![\w./)\]])/(?:[\w.-]+/)+[\w.-]*")


def without_local_paths(value):
    """Files of this repository become relative to its root, and all others move to `/env`."""
    if isinstance(value, list):
        return [without_local_paths(each) for each in value]
    if isinstance(value, dict):
        return {key: without_local_paths(each) for key, each in value.items()}
    if not isinstance(value, str):
        return value
    text = _INSTALLATION.sub(NEUTRAL, value.replace(f"{ROOT}/.venv", "/.venv"))
    return _ABSOLUTE.sub(_neutral, text.replace(f"{ROOT}/", ""))


def _neutral(match):
    path = match[0]
    return path if path.startswith(NEUTRAL) else NEUTRAL + path.rpartition("/")[2]
