"""What the case studies share: they run a model under the stepprof command, as a user would."""

import argparse
import importlib.util
import os
import subprocess
import sys
import textwrap
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent


class Setup(NamedTuple):
    python: str
    framework: str
    out: Path
    options: list[str]  # for the model


def make_parser(description: str, slow: str, steps: int) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--framework", choices=["torch", "oneflow"], help="default: the one that is installed")
    add("--size", choices=["small", "published"], default="small")
    add("--slow", default=slow, metavar="SWITCH,...", help="default: %(default)s")
    add("--steps", type=int, default=steps, help="default: %(default)s")
    add("--repeats", type=int, default=3, help="runs of each variant (%(default)s)")
    add("-o", "--out", type=Path, default=Path("stepprof-runs"), help="keep the recordings here")
    return parser


def find_python(framework: str) -> str | None:
    """OneFlow needs Python 3.10, so it may live in an environment of its own."""
    if importlib.util.find_spec(framework) is not None:
        return sys.executable
    other = Path(os.environ.get("STEPPROF_ONEFLOW_PYTHON", ROOT / ".venv-oneflow/bin/python"))
    return str(other) if framework == "oneflow" and other.exists() else None


def choose_setup(args: argparse.Namespace, framework: str | None = None) -> Setup:
    framework = framework or args.framework or ("torch" if find_python("torch") else "oneflow")
    python = find_python(framework)
    if python is None:
        sys.exit(f"{framework} is not installed: pip install 'stepprof[{framework}]'")
    options = ["--framework", framework, "--size", args.size]
    return Setup(python, framework, args.out, options)


def stepprof(*arguments: str | Path, show: bool = True) -> str:
    """Returns the output unless it is shown."""
    paths = [str(ROOT), *filter(None, [os.environ.get("PYTHONPATH")])]
    done = subprocess.run(
        [sys.executable, "-m", "stepprof", *map(str, arguments)],
        env={**os.environ, "PYTHONPATH": os.pathsep.join(paths)},
        capture_output=not show,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr or done.returncode)
    return done.stdout


def record(setup: Setup, model: str, name: str, *options: str, sync: bool = False) -> Path:
    """Run the model, print its own summary, and return the recording."""
    out = setup.out / f"{model}-{name}"
    command = [setup.python, "-m", f"models.{model}", *setup.options, *options]
    flags = ["--sync-each-step"] * sync
    summary = stepprof("run", "-q", "-o", out, *flags, "--", *command, show=False)
    print(f"{name}: {summary.strip()}", flush=True)
    return out


def say(text: str) -> None:
    print(f"\n{textwrap.fill(text, 80)}\n", flush=True)


def compare_variants(args: argparse.Namespace, model: str, needs_gpu: str) -> None:
    setup = choose_setup(args)
    options = ["--steps", str(args.steps)]
    sync = setup.framework == "oneflow"  # else the mended loop would end with its work queued
    runs: dict[str, list[Path]] = {"slow": [], "mended": []}
    say(f"== The slow variant: --slow {args.slow}")
    for repeat in range(max(args.repeats, 1)):
        # In turns, so that a change in the machine's speed touches both alike.
        for name, switches in (("slow", args.slow), ("mended", "none")):
            label = f"{name}-{repeat + 1}"
            run = record(setup, model, label, *options, "--slow", switches, sync=sync)
            runs[name].append(run)
            if name == "slow" and not repeat:
                print(flush=True)
                stepprof("report", run)
                say("== The mended variant, in turns with the slow one")
    say("== The measured difference")
    stepprof("compare", "--before", *runs["slow"], "--after", *runs["mended"])
    say(needs_gpu)
