"""What the models' command lines share. Importing this file imports no framework."""

import argparse
import ctypes
import importlib
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from models.backend import Tensor

STALL_FACTOR = 10  # a step this many times the median is counted as a stall


class Job(Protocol):
    def step(self) -> "Tensor":
        """Run one step and return its loss, still on the device."""

    def finish(self) -> dict[str, float]:
        """Do what was put off until after the loop, and return any further results."""


def parse_switches(text: str, known: Collection[str]) -> frozenset[str]:
    names = frozenset(known if text == "all" else text.split(",")) - {"", "none"}
    if unknown := sorted(names - set(known)):
        choices = ", ".join([*known, "all", "none"])
        raise argparse.ArgumentTypeError(f"no switch {unknown[0]!r}: choose from {choices}")
    return names


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def make_parser(model: str, switches: dict[str, str]) -> argparse.ArgumentParser:
    listing = "\n".join(f"  {name:16}{meaning}" for name, meaning in switches.items())
    parser = argparse.ArgumentParser(
        prog=f"python -m models.{model}",
        description=sys.modules[f"models.{model}"].__doc__,
        epilog=f"switches for --slow:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--framework", choices=["torch", "oneflow"], help="default: the one that is installed")
    add("--device", choices=["cpu", "cuda"], help="default: cuda where there is one")
    add("--size", choices=["small", "published"], default="small")
    add("--steps", type=positive, help="default: the size's own number")
    add(
        "--slow",
        type=lambda text: parse_switches(text, switches),
        default=frozenset(),
        metavar="SWITCH,...",
        help="what to do the slow way, or all; the default is none",
    )
    add("--sync-each-step", action="store_true", help="wait for each step's queued work")
    add("--seed", type=int, default=0)
    add("--json", action="store_true", help="print every step's time and loss as JSON")
    return parser


def add_preview_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--preview-every", type=positive, metavar="STEPS")
    parser.add_argument("--out", type=Path, metavar="DIR", help="keep the previews here")


def import_framework(name: str) -> None:
    if name == "oneflow":
        # OneFlow needs cuDNN 8 even on a CPU, and pip puts it where the linker does not look.
        for part in ("ops_infer", "ops_train", "cnn_infer", "cnn_train"):
            for folder in sys.path:
                if (path := Path(folder, f"nvidia/cudnn/lib/libcudnn_{part}.so.8")).exists():
                    ctypes.CDLL(str(path))
    importlib.import_module(name)


def start(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """Parse the command line and import its framework. Import the model after this."""
    args = parser.parse_args()
    args.framework = args.framework or ("torch" if importlib.util.find_spec("torch") else "oneflow")
    if importlib.util.find_spec(args.framework) is None:
        parser.error(f"{args.framework} is not installed for {sys.executable}")
    import_framework(args.framework)
    from models.backend import fw, pick_device

    if args.device == "cuda" and pick_device() != "cuda":
        parser.error(f"{args.framework} finds no CUDA device: leave out --device")
    args.device = args.device or pick_device()
    fw.manual_seed(args.seed)
    return args


def run(job: Job, steps: int, args: argparse.Namespace) -> None:
    """Run the loop, timing each step from start to start, and print the outcome."""
    from models.backend import fw, wait

    losses = fw.zeros(steps, device=args.device)
    wait(args.device)
    starts = [time.perf_counter()]
    for number in range(steps):
        losses[number] = job.step()
        if args.sync_each_step:
            wait(args.device)
        starts.append(time.perf_counter())
    wait(args.device)
    results = job.finish()
    total_s = time.perf_counter() - starts[0]

    step_s = [starts[number + 1] - starts[number] for number in range(steps)]
    values = losses.cpu().numpy().tolist()
    if args.json:
        print(json.dumps({"total_s": total_s, "step_s": step_s, "losses": values, **results}))
        return
    median_s = statistics.median(step_s)
    stalls = [seconds for seconds in step_s[1:] if seconds >= STALL_FACTOR * median_s]
    print(
        f"{args.framework} on {args.device}: {steps} steps in {total_s:.2f} s, "
        f"median {median_s * 1e3:.1f} ms, loss {values[0]:.4f} -> {values[-1]:.4f}"
    )
    if stalls:
        print(f"Stalls: {len(stalls)}, of about {statistics.median(stalls) * 1e3:.0f} ms")
