"""Attaches again and again to a job that multiplies matrices, and checks every bit of its results.

    python benchmarks/attach.py [--times 100] [--python PATH]

PATH is the job's interpreter, which needs PyTorch and no stepprof. It exits 1 if an attach fails,
a result differs, or anything of stepprof's is left in the job.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from stepprof.launcher import processes

JOB = Path(__file__).resolve().parents[1] / "tests/attach/programs/job.py"
UNHARMED = {"wrong": 0, "same": True, "changed": []}


def resident_mb(pid: int) -> float:
    return int(processes.fields(pid)["VmRSS"].split()[0]) / 1024


def attach(pid: int, folder: Path) -> bool:
    command = [sys.executable, "-m", "stepprof", "attach", str(pid), "--steps", "10", "--quiet"]
    result = subprocess.run([*command, "-o", folder], capture_output=True, text=True)
    print(result.stderr, end="", file=sys.stderr)
    return result.returncode == 0 and "Every patch is removed" in result.stdout


def measure(python: str, times: int, folder: Path) -> bool:
    environment = {"OMP_NUM_THREADS": "1", **os.environ, "SIZE": "512"}
    windows, memory, succeeded = [], [], 0
    with subprocess.Popen(
        [python, JOB, "train"], cwd=folder, env=environment, stdout=subprocess.PIPE, text=True
    ) as job:
        try:
            job.stdout.readline()
            memory.append(resident_mb(job.pid))
            for _ in range(times):
                began = time.monotonic()
                succeeded += attach(job.pid, folder / "out")
                windows.append((began, time.monotonic()))
                memory.append(resident_mb(job.pid))
        finally:
            (folder / "stop").touch()
        result = json.loads(job.stdout.read())
    pauses = json.loads((folder / "pauses.json").read_text())
    longest = [max((s for at, s in pauses if a <= at < b), default=0.0) for a, b in windows]
    print(f"{succeeded} of {times} attaches recorded their steps and let go")
    print(f"Wrong products: {result['wrong']}. Weights equal a twin's: {result['same']}.")
    print(f"Left in the job: {', '.join(result['changed']) or 'nothing'}")
    print(
        f"The job's longest step during an attach: median {statistics.median(longest):.2f} s, "
        f"at most {max(longest):.2f} s (under 0.03 s counts as 0)"
    )
    print(f"A whole attach: median {statistics.median(b - a for a, b in windows):.1f} s")
    print(
        f"The job's memory: {memory[0]:.0f} MB before, {memory[1]:.0f} MB after one, "
        f"{memory[-1]:.0f} MB after all"
    )
    return succeeded == times and result == UNHARMED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--times", type=int, default=100)
    parser.add_argument("--python", default=sys.executable, metavar="PATH")
    args = parser.parse_args()
    subprocess.run([args.python, "--version"], check=True)
    with tempfile.TemporaryDirectory() as folder:
        return not measure(args.python, args.times, Path(folder))


if __name__ == "__main__":
    sys.exit(main())
