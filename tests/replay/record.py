"""Records the scenarios that the tests replay: all of them, or those that are named."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

from tests import support
from tests.replay import store
from tests.replay.launching import launch
from tests.replay.scenarios import SCENARIOS


def choose(parser, words):
    chosen = []
    for word in words:
        names = [name for name in SCENARIOS if word in (name, name.partition("/")[0])]
        if word == "stale":
            names = [name for name in SCENARIOS if store.why_stale(name)]
        elif not names:
            parser.error(f"{word} is no scenario or group in tests/replay/scenarios.py")
        chosen += names
    return list(dict.fromkeys(chosen)) if words else list(SCENARIOS)


def record(name, python):
    """Returns why it failed, or None."""
    if not os.path.exists(python[0]):
        return f"it needs {python[0]}"
    with tempfile.TemporaryDirectory() as folder:
        try:
            result = launch(SCENARIOS[name], python, folder)
            store.save(name, Path(folder, "runs"), result.stdout)
        except AssertionError as error:
            return str(error)
    return None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as host/drift, host or stale")
    names = choose(parser, parser.parse_args().names)
    simulator = os.environ.get("STEPPROF_CUDASIM", support.ROOT.parent / "shared/cudasim/run")
    pythons = {
        "torch": [sys.executable],
        "oneflow": [support.ONEFLOW_PYTHON],
        "cuda": [simulator, "python"],
    }
    failed = []
    # They run one at a time, because each would show in the other's recording as contention.
    for name in names:
        began = time.monotonic()
        failure = record(name, pythons[SCENARIOS[name].platform])
        outcome = f"not recorded: {failure}" if failure else f"{time.monotonic() - began:.0f} s"
        print(f"{name}: {outcome}", flush=True)
        failed += [name] * bool(failure)
    sys.exit(f"Not recorded: {' '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
