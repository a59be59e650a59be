"""Time and peak memory of `stepprof report` on a large synthetic job, and how they grow.

    python benchmarks/many_ranks.py [--ranks 64 128 256] [--steps 10000]

The files come from the real writer. One rank saves every 100 steps, and all of them collect
garbage on steps of their own; the run fails unless the report says so.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from multiprocessing import Process
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent.parent))

from tests.ranks.simulate import Stall, simulate


def write_job(folder: str, ranks: int, steps: int) -> None:
    stalls = [Stall((ranks - 1,), slice(50, None, 100), 1.0, cause="checkpoint", line=21)]
    stalls += [
        Stall((rank,), slice(1 + 7 * rank, None, 2003), 0.2, "forward", "gc")
        for rank in range(ranks)
    ]
    simulate(folder, stalls, ranks=ranks, steps=steps)


def measure(ranks: int, steps: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        # In another process, since a child's peak memory starts at its parent's.
        writing = Process(target=write_job, args=(folder, ranks, steps))
        writing.start()
        writing.join()
        on_disk = sum(file.stat().st_size for file in Path(folder).iterdir())
        began = time.perf_counter()
        command = [sys.executable, "-m", "stepprof", "report", folder, "--json"]
        child = subprocess.Popen(command, stdout=subprocess.PIPE)
        assert child.stdout is not None
        findings = json.load(child.stdout)["findings"]
        usage = os.wait4(child.pid, 0)[2]
        seconds = time.perf_counter() - began
    found = {(each["cause"], each["rank"]) for each in findings}
    if found != {("checkpoint", ranks - 1), ("gc", None)}:
        sys.exit(f"wrong findings for {ranks} ranks: {found}")
    cpu_s, peak_mb = usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3
    return f"{ranks:5} {steps:7} {on_disk / 1e6:8.0f} {seconds:7.1f} {cpu_s:6.1f} {peak_mb:8.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, nargs="+", default=[64, 128, 256])
    parser.add_argument("--steps", type=int, default=10_000)
    args = parser.parse_args()
    print("ranks   steps  disk MB  wall s  CPU s  peak MB")
    for ranks in args.ranks:
        print(measure(ranks, args.steps), flush=True)


if __name__ == "__main__":
    main()
