"""Is the step cost that stepprof infers from OneFlow's stalls that of a run that syncs?

python benchmarks/backpressure.py [--python .venv-oneflow/bin/python] [--pairs 3]

It runs forward-only NeuS in pairs, without and with --sync-each-step, and exits 1 if the stalls
are under ten times the median step, are not named, or give a cost that is over 15% off.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import stepprof

ROOT = Path(__file__).resolve().parent.parent
MIN_STALL_RATIO = 10
TOLERANCE = 0.15


def profile_neus(python: str, steps: int, *flags: str) -> dict[str, Any]:
    model = ["-m", "models.neus", "--framework", "oneflow", "--forward-only", "--steps", str(steps)]
    with tempfile.TemporaryDirectory() as out:
        run = [sys.executable, "-m", "stepprof", "run", "-q", "-o", out, *flags]
        done = subprocess.run(
            [*run, "--", python, *model, "--json"], cwd=ROOT, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stderr)
        # The model's own clock runs until the queue is empty, so it knows this very run's cost.
        own_cost_s = json.loads(done.stdout)["total_s"] / steps
        return {**stepprof.analyze(out).to_dict(), "own_cost_s": own_cost_s}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default=str(ROOT / ".venv-oneflow/bin/python"))
    parser.add_argument("--steps", type=int, default=150)
    parser.add_argument("--pairs", type=int, default=3)
    args = parser.parse_args()

    print("median ms  stall ms  stall/median  period  true cost ms  synced ms  vs synced  vs own")
    ratios, costs, synced_costs = [], [], []
    for _ in range(args.pairs):
        queued = profile_neus(args.python, args.steps)
        synced = profile_neus(args.python, args.steps, "--sync-each-step", "--no-trace")
        found = [each for each in queued["findings"] if each["cause"] == "queue_backpressure"]
        if not found or found[0]["period"] is None:
            print(f"no periodic queue_backpressure among {queued['findings']}")
            return 1
        median_s, cost_s = queued["steps"]["median_s"], queued["steps"]["true_cost_s"]
        stall_s = median_s + found[0]["waited_s"] / len(found[0]["steps"])
        synced_s = synced["steps"]["mean_s"]
        print(
            f"{median_s * 1e3:9.1f} {stall_s * 1e3:9.0f} {stall_s / median_s:13.0f} "
            f"{found[0]['period']:7.1f} {cost_s * 1e3:13.1f} {synced_s * 1e3:10.1f} "
            f"{cost_s / synced_s - 1:+10.1%} {cost_s / queued['own_cost_s'] - 1:+7.1%}",
            flush=True,
        )
        ratios.append(stall_s / median_s)
        costs.append(cost_s)
        synced_costs.append(synced_s)
    difference = statistics.median(costs) / statistics.median(synced_costs) - 1
    print(f"Medians: the true cost is {difference:+.1%} from the synced run (target: within 15%).")
    return int(min(ratios) < MIN_STALL_RATIO or abs(difference) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
