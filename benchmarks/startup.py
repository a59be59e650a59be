"""How long `stepprof --help` takes, and how much `stepprof run` delays a program.

    python benchmarks/startup.py

It exits 1 if a median misses its target.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MAX_S = 0.2
STEPPROF = str(Path(sys.executable).with_name("stepprof"))

# The monotonic clock is shared by all processes. The body of torch's own __init__.py is left out
# of the import's time, since it varies by more than stepprof adds. The exit skips a slow teardown.
PROGRAM = """\
import os, time
first_line = time.monotonic()
from importlib.machinery import SourceFileLoader
execute, seconds = SourceFileLoader.exec_module, {}

def timed(loader, module):
    began = time.monotonic()
    execute(loader, module)
    seconds[module.__name__] = time.monotonic() - began

SourceFileLoader.exec_module = timed
began = time.monotonic()
import torch
print(first_line, time.monotonic() - began - seconds["torch"], flush=True)
os._exit(0)
"""


def time_help() -> float:
    began = time.monotonic()
    subprocess.run([STEPPROF, "--help"], check=True, capture_output=True)
    return time.monotonic() - began


def time_program(*command: str | Path) -> tuple[float, float]:
    """Seconds until the program's first line, and in `import torch` outside torch itself."""
    began = time.monotonic()
    done = subprocess.run(command, check=True, capture_output=True, text=True)
    first_line, import_s = map(float, done.stdout.split())
    return first_line - began, import_s


def measure(folder: Path, profiled_first: bool) -> dict[str, float]:
    script = folder / "program.py"
    script.write_text(PROGRAM)
    launchers = {False: [sys.executable], True: [STEPPROF, "run", "--quiet", "-o", str(folder)]}
    order = (profiled_first, not profiled_first)
    times = {profiled: time_program(*launchers[profiled], script) for profiled in order}
    return {
        "stepprof --help": time_help(),
        "added before the first line": times[True][0] - times[False][0],
        "added to `import torch`": times[True][1] - times[False][1],
    }


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--repeats", type=int, default=15, help="2 or more")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        # An installed package has its bytecode, whatever this shell says about writing it.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(folder, "bytecode"))
        measure(Path(folder), True)  # fills the caches
        rounds = [measure(Path(folder), turn % 2 == 0) for turn in range(args.repeats)]
    met = True
    for name in rounds[0]:
        seconds = [each[name] for each in rounds]
        low, median, high = statistics.quantiles(seconds, n=4, method="inclusive")
        print(f"{name}: {median:.3f} s (quartiles {low:.3f} to {high:.3f}); target {MAX_S}")
        met &= median <= MAX_S
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
