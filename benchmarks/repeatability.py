"""Whether the same program gets the same diagnosis: each is recorded ten times.

    python benchmarks/repeatability.py [--runs N] [--keep FOLDER] [NAME ...]

It exits 1 unless nine runs in ten of each program lead with the same cause and line. Programs that
need a CUDA device run only where there is one. With `--keep`, recordings that the folder already
holds are read again and not made anew, which shows what a change to the analysis does.

A finding that other work took the machine's cores is passed over: it is not about the program.
"""

import argparse
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import torch

import stepprof
from stepprof.analysis.units import place

PROGRAMS = Path(__file__).resolve().parents[1] / "tests" / "programs"
LEAST_ALIKE = 0.9
STEADY = """
    batches_by_hand python_in_forward list_of_arrays metric_of_many_lines pairwise_loss
    unfused_optimizer costly_backward doubles padded padded_in_loader subnormals worker_computes
    worker_waits worker_pools self_log handing_over
"""
ON_HOST = {
    **dict.fromkeys(["large_temporary", "large_array", "save_in_parts"], "mixed_work.py"),
    **dict.fromkeys(STEADY.split(), "steady.py"),
}
ON_DEVICE = {
    **dict.fromkeys(["download_then_numpy", "save_from_device"], "mixed_work.py"),
    **dict.fromkeys(["averages", "launch_bound"], "steady.py"),
}
FILES = ON_HOST | ON_DEVICE


def diagnose(name: str, folder: Path) -> tuple[str, int]:
    """What the report leads with, and how many losses it lists."""
    if not folder.exists():
        command = ["-m", "stepprof", "run", "-q", "-o", folder, PROGRAMS / FILES[name], name]
        subprocess.run([sys.executable, *map(str, command)], check=True, capture_output=True)
    losses = [each for each in stepprof.analyze(folder).findings if not each.is_mere_wait]
    losses = [each for each in losses if each.cause != "cpu_contention" or each.site]
    if not losses:
        return "nothing", 0
    first = losses[0]
    return first.cause + (f" at {place(first.site)}" if first.site else ""), len(losses)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--keep", type=Path, metavar="FOLDER")
    options = parser.parse_args()
    if unknown := [name for name in options.names if name not in FILES]:
        parser.error(f"no program is named {unknown[0]}. There are: {', '.join(FILES)}")
    missed = 0
    with tempfile.TemporaryDirectory() as scratch:
        root = options.keep or Path(scratch)
        for name in options.names or (FILES if torch.cuda.is_available() else ON_HOST):
            runs = [diagnose(name, root / name / str(run)) for run in range(options.runs)]
            leads = Counter(lead for lead, _ in runs).most_common()
            is_missed = leads[0][1] < LEAST_ALIKE * options.runs
            missed += is_missed
            counts = "/".join(map(str, sorted({count for _, count in runs})))
            listed = ", ".join(f"{times} x {lead}" for lead, times in leads)
            print(f"{'MISS' if is_missed else 'ok':5}{name:22}{counts:>6} findings  {listed}")
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
